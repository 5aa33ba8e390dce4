_target_: leafsight.callbacks.selection.HardSampleSelection
theta: 6 # A disease that loses more points of recall than this loses its hard samples.
