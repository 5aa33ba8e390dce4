defaults: [yolov5, _self_]
classes: 2.0
