defaults: [l3, _self_]
level: l4 # l3, swapped to host memory. CUDA only.
