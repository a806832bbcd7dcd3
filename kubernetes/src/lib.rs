//! agentbox on a Kubernetes cluster. `docs/kubernetes.md` is its manual.

pub mod objects;
