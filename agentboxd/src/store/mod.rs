//! The files that the daemon keeps for each sandbox.

mod identity;
pub mod install;
mod journal;
pub mod paths;
pub mod pod_policy;
pub mod record;
mod record_file;
pub mod staged;
pub mod trust;
mod view;

pub use self::{
    identity::Identity,
    journal::BindingJournal,
    record::Record,
    record_file::RecordFile,
    view::{DenialsView, PolicyView, create_view},
};
