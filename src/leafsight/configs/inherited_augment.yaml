# For a training that continues another: the run's own augmentation, unless a key is set beside this.
mosaic: ${augment.mosaic}
mixup: ${augment.mixup}
paste: ${augment.paste}
graft: ${augment.graft}
zoom: ${augment.zoom}
degrees: ${augment.degrees}
shear: ${augment.shear}
translate: ${augment.translate}
flip_horizontal: ${augment.flip_horizontal}
flip_vertical: ${augment.flip_vertical}
hue: ${augment.hue}
saturation: ${augment.saturation}
value: ${augment.value}
blur: ${augment.blur}
balance: ${augment.balance}
repeats: ${augment.repeats}
