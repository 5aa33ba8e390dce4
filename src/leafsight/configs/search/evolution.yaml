# A genetic algorithm, as in the CAcT paper.
defaults: [tpe, _self_]
sampler:
  _target_: optuna.samplers.NSGAIISampler
  population_size: 8
