defaults: [l3, _self_]
level: l5 # l4, with an allocator that fragments less. CUDA only.
