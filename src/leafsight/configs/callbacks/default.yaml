early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/fitness
  mode: max
  patience: 25 # Epochs.
