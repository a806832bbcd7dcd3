//! What only one back end can be asked for, by a flag or by the Agentfile.

mod container;
mod native;

pub use container::{ContainerOptions, ImageScope, Runtime, explain_native_port};
pub use native::NativeOptions;
