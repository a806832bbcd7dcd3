//! The errors that the library returns. None of them quotes a key.

use std::io;

/// Why a [`Transport`](crate::Transport) or a [`Service`](crate::Service) cannot be made.
///
/// Where a message starts with "its", the caller names the credential before it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None of the given certificates can be used as a root.
    #[error(
        "the broker finds no trusted certificates; install ca-certificates, or correct \
         SSL_CERT_FILE"
    )]
    NoRoots,
    /// The TLS library rejected its configuration.
    #[error("cannot set up TLS")]
    Tls(#[source] rustls::Error),
    /// The proxy for the named host is not an HTTP proxy.
    #[error(
        "the broker cannot use a SOCKS proxy; set HTTPS_PROXY to an HTTP one, or add {0} to NO_PROXY"
    )]
    SocksProxy(String),
    /// The upstream's URL cannot be the target of an HTTP request.
    #[error("its upstream is not a URL that HTTP allows")]
    InvalidUpstream,
    /// The key is empty, or only white space.
    #[error("its key is empty")]
    EmptyKey,
    /// The key cannot be put in an HTTP header.
    #[error("its key is not one line of printable ASCII; its source must give the key alone")]
    InvalidKey,
    /// The kernel gave no random bytes for the stand-in.
    #[error("cannot get random bytes for its stand-in key")]
    Random(#[source] io::Error),
}

/// Why a text is not an [`Endpoint`](crate::Endpoint) or a [`Header`](crate::Header).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The text is not an `https` URL.
    #[error("a key travels over TLS only; write a URL that starts with https://")]
    NotHttps,
    /// The URL has a user, a query or a fragment.
    #[error("an upstream has a host, a port and a path at most; remove the rest")]
    ExtraUrlParts,
    /// A policy could not name the URL's host and port.
    #[error(transparent)]
    Destination(#[from] agentbox_policies::RuleError),
    /// Basic authentication does not allow a colon in a username.
    #[error("a username has no colon; the key is the password")]
    Username,
    /// The header's name is invalid, or its value does not have exactly one `{key}`.
    #[error("write a name such as x-api-key, or \"Authorization: Bearer {{key}}\"")]
    Header,
}
