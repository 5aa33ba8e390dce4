defaults: [yolov5, _self_]
balance: 0.5
