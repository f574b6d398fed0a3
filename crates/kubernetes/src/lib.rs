//! Starts an agent in a Kubernetes pod.
