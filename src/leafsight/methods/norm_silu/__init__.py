"""Batch norm and SiLU as one operation, for training on a CPU, where the two take a third of a step."""
