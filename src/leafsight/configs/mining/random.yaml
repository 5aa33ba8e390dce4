# Every healthy photo, with healthy boxes at random places.
_target_: leafsight.callbacks.mining.RandomMiner
