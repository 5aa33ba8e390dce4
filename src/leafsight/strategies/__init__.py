"""Short functions that call stages, chosen with `strategy=`."""
