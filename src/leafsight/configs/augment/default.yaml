defaults: [yolov5, _self_]
graft: 0.6
zoom: [0.5, 1.7]
flip_vertical: 0.5
balance: 0.5
