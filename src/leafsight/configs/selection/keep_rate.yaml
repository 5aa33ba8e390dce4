_target_: leafsight.callbacks.selection.KeepRateSelection
theta: 6 # A disease keeps the share of its hard samples that costs it this many points of recall.
least: 0.25 # But never a smaller share than this.
