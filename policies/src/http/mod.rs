//! Matches HTTP requests against rules and limits on their method, path and git repository.

mod filter;
mod git;
mod limits;
mod path;
mod request;

pub(crate) use filter::Query;
pub use filter::RequestFilter;
pub use git::Access;
pub use limits::{Limits, Repository};
pub use path::normalise_path;
pub(crate) use request::parse_known_method;
pub use request::{Request, parse_method};
