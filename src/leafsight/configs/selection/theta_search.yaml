_target_: leafsight.callbacks.selection.ThetaSearch
theta: 3 # The search starts here, and ends at the largest loss of recall.
