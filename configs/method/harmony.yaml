_target_: torchreduce.Harmony
theta: 2
n_clusters: auto
sigma: 0.1
max_iter: 10
tol: 0.01
random_state: ${seed}
