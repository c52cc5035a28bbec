_target_: torchreduce.ICA
n_components: 2
contrast: logcosh
n_init: auto
max_iter: 2000
tol: 1.0e-05
random_state: ${seed}
