name: mlflow
experiment_name: torchreduce
tracking_uri: null # by default MLFLOW_TRACKING_URI, or else mlflow.db beside the run folder
