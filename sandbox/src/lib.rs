//! Sandboxes behind agentbox's egress firewall.
//!
//! A [`Spec`] describes a sandbox, and [`Session::start`] makes it. The [`Session`] runs commands
//! and copies files in it, and removes it when dropped. It needs a running `agentboxd`, or for a [`Pod`]
//! a cluster, and a tokio runtime with I/O and time.
//!
//! ```no_run
#![doc = include_str!("../examples/fetch.rs")]
//! ```
//!
//! The library prints nothing and installs no signal handler. It reads no environment variable,
//! current folder or argument: what it needs of those comes in a [`Caller`].

mod backend;
mod caller;
mod child;
mod connection;
mod container;
mod control;
pub mod daemon;
mod engine;
mod error;
mod event;
mod exposure;
mod files;
mod git_options;
mod globs;
pub mod image;
mod lease;
mod mount_table;
mod native;
mod placement;
mod pod;
mod process;
mod properties;
mod publish;
mod pump;
mod redaction;
pub mod relay;
mod removal;
mod route;
mod seccomp;
pub mod secrets;
mod session;
mod spec;
mod stop;
mod streams;
mod sys;
mod tunnel;
mod workload;
mod workspace;

pub use agentbox_api::Usage;
pub use agentbox_init::Size;
pub use caller::Caller;
pub use container::{Container, RootProcess};
pub use control::{Command, Control, Output};
pub use engine::{Engine, Image};
pub use error::{Error, Result, ask_cluster};
pub use event::{Changes, Event, Events};
pub use exposure::check_exposure;
pub use files::{FileEntry, Files};
pub use git_options::GitOptions;
pub use globs::Globs;
pub use kube;
pub use native::{Native, View, can_close_socket_paths, check_namespaces};
pub use pod::{Pod, Volume, has_ended};
pub use process::Process;
pub use publish::{PortMapping, publish};
pub use redaction::find_redacted;
pub use route::Route;
pub use session::{Exit, Session, Timeout};
pub use spec::{Confinement, Credentials, Spec, TimeLimit};
pub use stop::stop;
pub use streams::{Pipes, Streams, Terminal};
pub use workload::{Mount, Resources, Scratch, Seccomp, Workload, resolve_workspace};
pub use workspace::{
    GIT_FOLDER, Record, Search, Undo, enclosing_repository, in_main_worktree, recover,
};
#[doc(hidden)]
pub use {
    properties::hold_for as check_init_properties,
    workspace::properties::hold_for as check_git_properties,
};
