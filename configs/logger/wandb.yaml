name: wandb
project: torchreduce
offline: true # figures show your data, so nothing is sent until this is false or you run `wandb sync`
