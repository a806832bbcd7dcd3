//! The rule language, presets and decision function of agentbox.
//!
//! Text becomes [`Rule`]s, a policy file becomes a [`Network`], and a `Network` becomes a
//! [`Policy`], which judges destinations. Nothing here opens a socket, reads a file or asks for
//! the time.
//!
//! ```
//! use agentbox_policies::{Moment, Network, Policy, Presets, Reason};
//!
//! let network = Network::from_yaml("network: {allow: api.example.com}", "policy.yaml")?;
//! let policy = Policy::from(&network.expand(&Presets::builtin())?);
//!
//! assert!(policy.decide(&"api.example.com:443".parse()?, Moment(0)).is_ok());
//! let refusal = policy.decide(&"api.example.com:22".parse()?, Moment(0)).unwrap_err();
//! assert_eq!(refusal.reason, Reason::UnlistedPort);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod agent_sandbox;
mod channel;
mod destination;
mod file;
pub mod http;
mod import;
mod inbound;
mod list;
mod live;
mod mapping;
mod moment;
mod name;
mod named;
mod narrow;
mod network;
mod overlap;
mod policy;
mod port;
mod ports;
mod presets;
mod public;
mod refusal;
mod requests;
mod rule;
mod sandbox_runtime;
mod schema;
mod suffix;
mod syntax;
mod target;
mod wording;
pub mod yaml;

pub use address::{is_local_address, is_private_address};
pub use agent_sandbox::Secret;
pub use destination::{Destination, Host};
pub use import::Format;
pub use inbound::Inbound;
pub use live::{ChangeError, Rules, TimedChange};
pub use moment::Moment;
pub use name::{DomainName, NameError};
pub use named::{Source, read_named};
pub use network::{Mode, Network};
pub use policy::{
    Policy,
    size::{MAX_SPANS, check_intervals},
};
pub use port::{PortRange, Protocol};
pub use ports::{Ports, Span};
pub use presets::{Preset, Presets, UnknownPreset};
pub use public::PublicAccess;
pub use refusal::{Reason, Refusal, UnknownReason};
pub use requests::{RequestPolicy, RequestRefusal, allows};
pub use rule::Rule;
pub use schema::FILE_KEYS;
pub use syntax::RuleError;
pub use target::Target;
pub use yaml::{Document, FileError, MAX_FILE_BYTES, MAX_RULES, Node, Section};
