defaults: [none, _self_]
formats: [openvino]
