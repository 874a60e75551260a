"""The Kubernetes back end: one pod for each attempt."""
