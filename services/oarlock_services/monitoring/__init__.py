"""Watching the service: the dashboard, the Prometheus endpoint and TensorBoard's files. Nothing here changes a job."""
