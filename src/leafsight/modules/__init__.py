"""LightningModules, and the loaders that feed them."""
