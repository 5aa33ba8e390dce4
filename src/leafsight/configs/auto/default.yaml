defaults:
  - /augment@augment: inherited
  - _self_
rounds: 2 # Of mining and training onwards from the baseline.
epochs: 0.4 # All rounds together, as a share of the baseline's.
lr: 0.5 # Times optimizer.lr.
scales: [1.0, 0.75] # The rule reads box scores at these sizes.
