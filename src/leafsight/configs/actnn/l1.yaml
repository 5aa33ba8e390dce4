_target_: leafsight.callbacks.activations.ActivationCompression
level: l1 # Convolutions' inputs in 4 bits, where they can't be recomputed exactly.
fused: true # Compile the kernels.
