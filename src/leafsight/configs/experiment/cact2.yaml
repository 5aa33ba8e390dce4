# @package _global_
# The CAcT paper with focal loss and label smoothing alone.
defaults: [cact_paper, _self_]
augment:
  repeats: 1
