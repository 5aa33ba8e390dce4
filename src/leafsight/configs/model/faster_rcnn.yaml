family: faster_rcnn
name: faster_rcnn
backbone: resnet50.a1_in1k
width: 256 # Of the pyramid.
proposals: 1000 # Regions scored in a photo.
regions: 512 # Regions learnt from in a photo.
anchor_scale: 2.5 # The smallest anchors' side, in strides.
weights: auto # timm's, or none on the demo. Or a file of timm weights, or none.
freeze_stride: 4 # Pretrained layers up to this stride stay as they are.
freeze_depthwise: false
