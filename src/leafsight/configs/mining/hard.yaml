_target_: leafsight.callbacks.mining.HardSampleMiner
confidence: 0.25 # A disease box of this confidence on a healthy photo is a false alarm.
