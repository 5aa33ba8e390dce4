defaults: [yolov5, _self_]
classes: 1.0 # A diagnosis rests on the class, more than on the box.
