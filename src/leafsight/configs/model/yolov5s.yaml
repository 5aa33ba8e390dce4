defaults: [yolov5n, _self_]
name: yolov5s
width: 0.5
depth: 0.33
levels: 3
