//! agentbox on a Kubernetes cluster.
