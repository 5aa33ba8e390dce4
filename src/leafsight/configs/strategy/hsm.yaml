# @package _global_
strategy:
  _target_: leafsight.strategies.hsm.hsm
reads: [mining]
