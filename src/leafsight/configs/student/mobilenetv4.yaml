defaults:
  - /model@_here_: mobilenetv4
