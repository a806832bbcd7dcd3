//! The D-Bus interface, and the three ways to it: the control socket, the system bus, and the
//! socket of an adopted container's relay.

mod bus;
mod caller;
mod interface;
mod relay;
mod socket;

use agentbox_api::Error;

pub use self::{bus::offer_on_bus, caller::Caller, relay::keep_relay, socket::Socket};

pub fn failed(error: anyhow::Error) -> Error {
    Error::Failed(format!("{error:#}"))
}
