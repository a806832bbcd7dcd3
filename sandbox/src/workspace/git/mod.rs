//! The host's git, and the little of its formats that must be read without it.

mod command;
pub mod config;
pub mod index;
pub mod refs;
pub mod stash;
pub mod status;

pub use command::{Call, Git};
