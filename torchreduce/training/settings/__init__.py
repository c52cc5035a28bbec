"""From a command line or a saved run to a job."""
