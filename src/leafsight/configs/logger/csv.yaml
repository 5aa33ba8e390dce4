csv: # Each training writes metrics.csv into its stage's folder.
  _target_: lightning.pytorch.loggers.CSVLogger
  name: logs
  version: ""
