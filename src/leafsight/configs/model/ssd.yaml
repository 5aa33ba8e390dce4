family: ssd
name: ssd
backbone: vgg16.tv_in1k
width: 256 # Of the extra level.
anchor_scale: 2.5 # The smallest anchors' side, in strides.
weights: auto # timm's, or none on the demo. Or a file of timm weights, or none.
freeze_stride: 4 # Pretrained layers up to this stride stay as they are.
freeze_depthwise: false
