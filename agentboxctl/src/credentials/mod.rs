//! Turns the user's `credentials:` into a broker: fetches the keys, and keeps them from the sandbox.

mod command;
mod config;
mod imported;
mod load;
mod select;
mod source;

pub use config::{CredentialConfig, MAX_CREDENTIALS, Route};
pub use imported::named_by_policy;
pub use load::load;
pub use select::{VisibleFiles, close_replaced, select};
pub use source::Source;
