defaults: [l3, _self_]
level: auto # The lightest level that fits.
