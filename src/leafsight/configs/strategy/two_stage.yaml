# @package _global_
strategy:
  _target_: leafsight.strategies.two_stage.two_stage
reads: [classifier]
