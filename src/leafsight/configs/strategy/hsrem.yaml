# @package _global_
strategy:
  _target_: leafsight.strategies.hsrem.hsrem
reads: [mining, selection]
