# @package _global_
strategy:
  _target_: leafsight.strategies.adapt.adapt
reads: [teacher, adapt]
