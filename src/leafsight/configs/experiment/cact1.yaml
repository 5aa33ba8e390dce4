# @package _global_
# The CAcT paper with repeated augmentation alone.
defaults: [cact_paper, _self_]
loss:
  focal_gamma: 0.0
  label_smoothing: 0.0
