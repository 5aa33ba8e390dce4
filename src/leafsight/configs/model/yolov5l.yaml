defaults: [yolov5n, _self_]
name: yolov5l
width: 1.0
depth: 1.0
levels: 3
