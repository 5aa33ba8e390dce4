defaults:
  - /model@_here_: yolov5s
