defaults:
  - /classifier@_here_: efficientnetv2_s
