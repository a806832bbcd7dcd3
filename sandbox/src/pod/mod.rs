//! The back end for Kubernetes: a pod of the runtime class `agentbox`, with a `SandboxPolicy` of its own.
//! The node's daemon confines it, so no process needs to hold it.

mod handle;
mod manifest;
mod options;
mod status;

pub use handle::Handle;
pub use options::{Pod, Volume};
pub use status::has_ended;
