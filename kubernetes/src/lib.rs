//! agentbox on a Kubernetes cluster. `docs/kubernetes.md` is its manual, and the manifests are in
//! the folder above.
//!
//! | Module | Job |
//! |---|---|
//! | [`setup`] | Puts the runtime handler on a node, and takes it off |
//! | [`node`] | Runs the node's daemon, keeps its policies current, and writes events |
//! | [`controller`] | Says on each object whether it is valid |
//! | [`objects`], `validate` | The objects, and what their rules come to |

pub mod controller;
mod files;
pub mod node;
pub mod objects;
pub mod setup;
mod validate;
