# One SLURM job for each job of a sweep. Needs the `slurm` extra.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 8
gpus_per_node: 1
mem_gb: 32
max_num_timeout: 10 # a job that runs out of time is requeued, and resumes from its checkpoint
