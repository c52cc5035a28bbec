_target_: torchreduce.data.images.MNISTSample
subset: null # this many random rows, balanced by class
seed: ${seed}
