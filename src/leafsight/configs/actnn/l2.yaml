defaults: [l1, _self_]
level: l2 # Everything in 4 bits.
