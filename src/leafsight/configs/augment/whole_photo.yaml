# For classifiers, as in the HSReM paper: rotations, flips, blur and class-weighted sampling.
defaults: [yolov5, _self_]
mosaic: 0.0
zoom: [1.0, 1.0]
degrees: 180.0
translate: 0.0
flip_vertical: 0.5
hue: 0.0
saturation: 0.0
value: 0.0
blur: 0.2
balance: 1.0
