//! The state of each sandbox, and the list of them all.

mod firewall;
mod guest;
mod init_socket;
mod inspection;
mod managed;
mod masks;
mod registry;
mod tasks;
mod unmanaged;

pub use self::{
    firewall::{Firewall, Verdicts},
    guest::Link,
    managed::Sandbox,
    masks::Masks,
    registry::Registry,
    unmanaged::Unmanaged,
};
