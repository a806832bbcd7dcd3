//! `--save`: changes to the user's policy files, which keep their comments and layout.

mod lock;
mod rewrite;
mod save;
mod tokens;

pub use rewrite::List;
pub use save::PolicyFile;
