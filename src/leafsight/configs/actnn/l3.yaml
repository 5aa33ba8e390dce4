defaults: [l1, _self_]
level: l3 # Bits are shared out by sensitivity.
bits: 3.6 # A stored value, on average. Two in three are recomputed, and take none.
