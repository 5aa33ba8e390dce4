defaults: [ssd, _self_]
name: ssd_light
backbone: tf_efficientnetv2_b0.in1k
width: 64
freeze_stride: 8
freeze_depthwise: true
