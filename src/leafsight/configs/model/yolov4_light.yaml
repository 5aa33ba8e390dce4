defaults: [yolov4, _self_]
name: yolov4_light
backbone: tf_efficientnetv2_b0.in1k
width: 0.25
depth: 0.5
freeze_stride: 8
freeze_depthwise: true
