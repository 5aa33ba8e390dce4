# Every healthy photo, with no box.
_target_: leafsight.callbacks.mining.BackgroundMiner
