# YOLOv5's own gains.
box: 0.05
objectness: 1.0
classes: 0.5
anchor_ratio: 4.0 # An anchor answers for boxes whose sides are within this factor of its own.
