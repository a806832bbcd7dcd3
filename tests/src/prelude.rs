//! What nearly every test names.

pub use macro_rules_attribute::apply;

pub use crate::addresses::*;
pub use crate::denials::Denials;
pub use crate::process::Process;
pub use crate::sandbox::{Backend, Sandbox};
pub use crate::shell::Shell;
pub use crate::terminal::Terminal;
pub use crate::users::{ALICE, BOB, CAROL, ROOT};
pub use crate::wait::eventually;
pub use crate::{
    Lab, everywhere, on_both_backends, on_both_engines, on_container, on_gvisor, on_native,
    on_podman, with_cluster, without_daemon,
};
