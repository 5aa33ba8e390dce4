family: yolo
name: yolov5n
backbone: yolov5
neck: yolov5
width: 0.25
depth: 0.33
levels: 3
weights: auto # The official COCO weights (AGPL-3.0), or none on the demo. Or a .pt file, or none.
freeze_stride: 0 # Pretrained layers up to this stride stay as they are.
freeze_depthwise: false
