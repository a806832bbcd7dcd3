//! Sandboxes that last for many calls.

mod live;
mod local;
mod pip;
mod pods;
mod pool;
mod record;
mod spec;
mod table;
mod tenant;

pub use live::{Info, Live, shell};
pub use table::{NewSession, Sessions};
