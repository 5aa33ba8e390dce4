# @package _global_
defaults:
  - /mining@strategy.rivals.background: background
  - /mining@strategy.rivals.random: random
  - /selection@strategy.auto_selection: keep_rate
  - _self_
strategy:
  _target_: leafsight.strategies.compare.compare
reads: [mining, selection, auto, classifier]
