# The CAcT paper's first phase: without focal loss or smoothing, and at its own sizes. Every training starts from it.
epochs: 0 # 0 leaves it out.
image_size: 384
batch_size: 128
fine_tunings: 1 # Trainings after it, each onwards from the best epoch of the one before.
