defaults: [tpe, _self_]
sampler:
  _target_: optuna.samplers.RandomSampler
