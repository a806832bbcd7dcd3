//! What happens to a sandbox over its life: it is created, adopted or restored, armed at each start,
//! has its policy changed, and is removed.

mod activate;
pub mod adoption;
pub mod allowed;
mod arming;
pub mod broker;
pub mod change;
pub mod create;
pub mod engines;
mod gate;
mod gvisor;
pub mod housekeeping;
pub mod init;
pub mod inspection;
pub mod masks;
mod mount_sources;
mod parts;
pub mod pods;
pub mod ports;
mod relay;
pub mod reload;
pub mod remove;
pub mod restore;
pub mod time_limit;

pub use parts::Supervisor;
