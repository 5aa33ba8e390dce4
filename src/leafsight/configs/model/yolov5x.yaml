defaults: [yolov5n, _self_]
name: yolov5x
width: 1.25
depth: 1.33
levels: 3
