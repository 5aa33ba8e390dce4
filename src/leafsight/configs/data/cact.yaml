# The CAcT paper's preparation: no near duplicates, rare classes five-fold, a tenth for test, then a fifth for val.
defaults: [default, _self_]
drop_duplicates: true
rare_fold: 5
val_share: 0.2
test_share: 0.1
