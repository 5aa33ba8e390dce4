defaults: [none, _self_]
formats: [onnx]
