//! Changing the policy of a running sandbox.

mod commit;
mod editor;
mod repair;

pub use editor::{NO_OBJECT, PolicyEditor, UNKNOWN_POLICY};
