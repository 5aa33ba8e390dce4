defaults: [none, _self_]
formats: [ncnn]
