defaults: [faster_rcnn, _self_]
name: faster_rcnn_light
backbone: tf_efficientnetv2_b0.in1k
width: 64
proposals: 100
regions: 32
freeze_stride: 8
freeze_depthwise: true
