//! The broker: judges a sandbox's HTTP requests, and lets it use keys that it never sees.
//!
//! Requests reach it in two ways. For a [`Service`], the sandbox gets a base URL on its loopback and a
//! random stand-in for the key ([`Broker::configure`]). The [`Server`] checks each request's stand-in
//! and limits, swaps the stand-in for the key, forwards the request over TLS, and masks the key in
//! the response. For a host with request rules or a [`HostKey`], the daemon's hooks lead the
//! connection itself to the [`Inspector`].
//!
//! This library prints nothing, and reads no environment variable or file of settings. The caller
//! fetches the keys, and supplies the trusted certificates and the proxy in a [`Transport`].

mod broker;
mod credential;
mod daemon;
mod dial;
mod environment;
mod error;
mod host_key;
mod inspect;
mod key;
mod listener;
mod mask;
mod pool;
mod rate;
mod refusal;
mod rewrite;
mod server;
mod service;
mod tasks;
mod transport;
mod validity;
mod websocket;

pub use broker::Broker;
pub use credential::{Credential, Endpoint, Header};
pub use environment::PROXY_VARIABLES;
pub use error::{Error, ParseError};
pub use host_key::{HostCredential, HostKey, OtherKeys};
pub use hyper_util::client::proxy::matcher::Matcher as ProxyMatcher;
pub use inspect::{Inspector, LoadRoots};
pub use key::STAND_IN_END;
pub use rustls::pki_types::CertificateDer;
pub use server::Server;
pub use service::Service;
pub use transport::Transport;
