_target_: torchreduce.data.images.FashionMNIST
root: datasets
split: all # or train, or test
download: true
subset: null # this many random rows, balanced by class
seed: ${seed}
