defaults: [l3, _self_]
level: auto # The lightest level that fits.
budget_gb: null # What a step may take on each device. null is the free memory.
