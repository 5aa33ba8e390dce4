# YOLOv5's own settings.
defaults: [adamw, _self_]
name: sgd
lr: 0.01
backbone_lr: 1.0
final_lr: 0.01
momentum: 0.937
weight_decay: 5.0e-4
warmup: 0.03
