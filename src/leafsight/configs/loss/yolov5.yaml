# YOLOv5's own gains.
box: 0.05
objectness: 1.0
classes: 0.5
anchor_ratio: 4.0 # An anchor answers for boxes whose sides are within this factor of its own.
focal_gamma: 0.0 # Focal loss on objectness and classes.
label_smoothing: 0.0
