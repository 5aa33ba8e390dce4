defaults: [yolov5n, _self_]
name: yolov5s6
width: 0.5
depth: 0.33
levels: 4
