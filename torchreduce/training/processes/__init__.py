"""Starting or joining the processes of a job."""
