# @package _global_
strategy:
  _target_: leafsight.strategies.baseline.baseline
reads: []
