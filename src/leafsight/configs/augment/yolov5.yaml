# YOLOv5's own settings. Single numbers are chances or, for geometry and colour, the largest change.
mosaic: 1.0
mixup: 0.0
paste: 0.0 # Swap boxes between healthy and diseased photos.
graft: 0.0 # Blend a diseased leaf into a mined healthy one. Only where boxes hold whole leaves.
zoom: [0.5, 1.5]
degrees: 0.0
shear: 0.0
translate: 0.1
flip_horizontal: 0.5
flip_vertical: 0.0
hue: 0.015
saturation: 0.7
value: 0.4
blur: 0.0
balance: 0.0 # 0 draws every photo equally often, and 1 every class.
repeats: 1 # Differently augmented views of a photo in one batch.
