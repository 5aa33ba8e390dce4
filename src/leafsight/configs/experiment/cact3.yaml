# @package _global_
# The CAcT paper with both.
defaults: [cact_paper]
