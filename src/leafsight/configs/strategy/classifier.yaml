# @package _global_
defaults:
  - override /model: efficientnetv2_b0
strategy:
  _target_: leafsight.strategies.classifier.classifier
reads: []
