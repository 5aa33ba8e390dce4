name: adamw
lr: 2.0e-3
backbone_lr: 0.5 # Times lr.
scale_lr: 1.0 # Times lr, for the batch norms' scales.
final_lr: 0.02 # Times lr. The rate falls to it in a straight line.
momentum: 0.9
weight_decay: 0.02
warmup: 0.05 # Share of all steps.
average_decay: 0.9999 # The weight average's decay rises towards this.
