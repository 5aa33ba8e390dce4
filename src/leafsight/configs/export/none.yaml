formats: [] # Of onnx, ncnn and openvino. Each is a bundle in the run's export/ folder.
int8: true
end_to_end: false # ONNX: add a graph from a photo to its diagnosis.
qat_epochs: 0 # Of quantisation-aware fine-tuning before an INT8 export.
