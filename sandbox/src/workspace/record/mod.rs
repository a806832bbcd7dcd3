//! Records of what runs have changed.

pub mod draft;
pub mod ignored;
pub mod snapshot;
pub mod store;
pub mod undo;
