_target_: torchreduce.KernelPCA
n_components: 2
kernel: rbf
sigma: null
degree: 3
coef0: 1.0
landmarks: auto
random_state: ${seed}
