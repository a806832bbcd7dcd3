//! Each sandbox's DNS server. It filters a query, forwards it unless it has a recent response, opens the answer's addresses in both
//! walls, and only then replies.

mod admissions;
mod answer;
mod bind;
mod cache;
mod local_names;
mod lookup;
mod message;
mod pod_search;
pub mod properties;
mod repeats;
mod resolver;
mod server;
mod sockets;
mod throttle;
mod upstream;

pub use self::{bind::bind_names, resolver::DnsContext, server::serve, sockets::Sockets};
