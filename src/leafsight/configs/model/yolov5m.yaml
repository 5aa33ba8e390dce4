defaults: [yolov5n, _self_]
name: yolov5m
width: 0.75
depth: 0.67
levels: 3
