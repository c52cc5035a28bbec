name: mlflow
experiment_name: torchreduce
tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,null} # by default, mlflow.db beside the run folder
