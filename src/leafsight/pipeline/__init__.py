"""The stage cache, the plan of a run and publishing."""
