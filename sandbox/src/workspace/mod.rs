//! A workspace in which git works, and through which the host cannot be hurt.
//!
//! A sandbox never writes a real git directory. It has a private copy of each, mounted in its place,
//! and the holder carries commits across. `plan` makes the copies, `carry` keeps them in step, and
//! `run` ends them: `sweep` disarms what the sandbox left, and `record` keeps what it changed.

mod adopt;
mod autorun;
mod branch;
mod carry;
mod disarm;
mod discover;
mod disk;
mod git;
mod guards;
mod handle;
mod hidden;
mod layout;
mod manifest;
mod mirror;
mod parallel;
mod plan;
pub mod properties;
mod record;
mod recovery;
mod report;
mod repository;
mod review;
mod run;
mod setup;
mod stamp;
mod stored;
mod survey;
mod sweep;
mod venv;
mod walk;
mod worktree;

pub use handle::{Workspace, enclosing_repository};
pub use layout::GIT_FOLDER;
pub use review::{Record, Search, Undo, recover};
pub use worktree::in_main_worktree;
