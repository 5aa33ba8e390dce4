_target_: leafsight.callbacks.activations.ActivationCompression
level: l1 # Convolutions' inputs in 4 bits, where they can't be recomputed exactly.
fused: true # Compile the kernels.
budget_gb: null # What a step may take on each device. null is the free memory.
