# @package _global_
defaults:
  - override /selection: keep_rate
strategy:
  _target_: leafsight.strategies.auto.auto
reads: [mining, selection, auto]
