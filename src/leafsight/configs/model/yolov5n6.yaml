defaults: [yolov5n, _self_]
name: yolov5n6
width: 0.25
depth: 0.33
levels: 4
