defaults: [novelty, _self_]
criterion:
  _target_: leafsight.methods.pruning.criteria.NormPruning
  order: 2
