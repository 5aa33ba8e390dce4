"""Activation compression, after ActNN (Chen et al., ICML 2021). `docs/memory.md` describes the method."""
