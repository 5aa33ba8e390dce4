"""Making a network narrower: which channels belong together, how many to keep, which, and mending what is left."""
