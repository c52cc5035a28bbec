defaults:
  - _self_
  - task: fit
  - method: tsne
  - data: mnist_sample
  - trainer: auto
  - logger: csv
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
run_dir: checkpoints/${now:%Y-%m-%d_%H-%M-%S_%f}
resume: null # the folder of an unfinished run
output: csv # the form of the result: csv, parquet or h5ad
model: null # a model.pt, for task=apply
score: neighbour_recall # the entry of metrics.json that Hydra's sweepers are given

qc: # limits on each row of counts; removed.csv lists the rows that break one
  min_total: null
  max_total: null
  min_features: null # that are detected
  max_features: null
  max_mitochondrial: null # a share of the total, such as 0.1
  mitochondrial: MT- # how those genes' names start, in any case

preprocess: # in this order; all are saved with the model
  min_rows: null # leave out a column that is detected in fewer rows
  max_missing: null # leave out a column that is missing in a greater share of the rows
  normalize: null # the total that each row is scaled to, or median
  log1p: false
  log2: false
  pseudocount: 0 # for log2
  quantile: false # give every row the same distribution
  impute: null # mean or median
  top_features: null # keep this many columns
  features_by: dispersion # of counts; or variance, for any values
  within_batches: false # choose them within each batch
  standardize: false
  pca: auto # a count, a share of variance, or null; auto is 50 for a Euclidean graph method on over 50 rows and columns
  batch: null # how to remove the batches: regression, before standardize; harmony, after pca; or auto, for harmony if there are any
  theta: 2 # for harmony: raising it mixes the batches more

cluster:
  method: kmeans # hierarchical, hdbscan, leiden, or null
  k: null # for the first two: by default the number of labels, or else the best silhouette
  min_cluster_size: null # for hdbscan: by default 1% of the rows
  resolution: 1.0 # for leiden: raising it gives more clusters

report:
  features: [] # those that the page must offer to colour by, if it has no room for all

checkpoint:
  minutes: 5
  every: null # steps

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${run_dir}
    subdir: ${hydra.job.num}
  job:
    chdir: false
  callbacks:
    sweep:
      _target_: torchreduce.training.sweep.NoteSweep
  help:
    app_name: torchreduce
    header: "torchreduce: dimension reduction. Override any setting below, as in method=pca method.n_components=3.\n"
