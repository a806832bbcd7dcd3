//! `agentboxctl run` and `shell`: flags and files become one sandbox, which we stand in for.

mod args;
mod capture;
mod changes;
mod command;
mod describe;
mod detach;
mod files;
mod foreground;
mod image;
mod mounts;
mod plan;
mod protect;
mod recording;
mod redact;
mod seccomp;
mod variables;

pub use args::Args;
pub use command::main;
pub use plan::{Plan, Program};
