//! What a sandbox's rules, and the DNS answers that it has had, allow.
//!
//! Nothing here does I/O or reads a clock. The time and the facts about the host are passed in, and
//! the results are values that the layers above write to the kernel or to the log.

mod bindings;
mod compiled;
pub mod describe;
pub mod explain;
#[cfg(test)]
mod fixture;
mod fleet;
pub mod grants;
mod inputs;
pub mod lookup;
mod parse;
mod remedy;
pub mod route;
pub mod upstream;

pub use self::{
    bindings::{BindingTable, CnameChain, DnsBinding},
    compiled::{CompiledPolicy, Rejection},
    fleet::Fleet,
    grants::Target,
    inputs::Inputs,
    parse::parse_network,
    remedy::Remedy,
};
