size_mb: null # Of NCNN's INT8 weights. With no latency_ms and no pruning.ratio either, it is 1.
latency_ms: null # Of the exported network for one photo, on this machine.
max_drop: 1.5 # Points of mAP50 on val and of macro-F1 on select that the student may lose.
