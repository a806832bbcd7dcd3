//! How the daemon is reached from outside: D-Bus on the control socket and on the system bus, and
//! metrics over HTTP.

mod access;
mod bus;
mod caller;
mod interface;
mod metered;
mod metrics;
mod quota;
mod socket;

pub use self::{bus::offer_on_bus, metrics::serve_metrics, socket::Socket};
