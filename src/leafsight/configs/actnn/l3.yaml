defaults: [l1, _self_]
level: l3 # Bits are shared out by sensitivity.
bits: 2 # A stored value, on average.
