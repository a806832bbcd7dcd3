//! Where a key may be sent, in which header, and for which requests.

use std::{collections::BTreeMap, fmt, str::FromStr};

use agentbox_policies::{Destination, http::Limits};
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use url::Url;

use crate::error::ParseError;

/// Everything about a credential except its key.
#[derive(Clone, Debug)]
pub struct Credential {
    /// The first segment of the base URL's path. Use letters, digits, `-` and `_`.
    pub name: String,
    /// Where requests are forwarded to.
    pub upstream: Endpoint,
    /// The header that carries the key.
    pub header: Header,
    /// The workload's variables. In a value, `{url}` is the base URL and `{key}` the stand-in.
    pub variables: BTreeMap<String, String>,
    /// Extra arguments for the workload's command, with the same placeholders.
    pub args: Vec<String>,
    /// Which requests are allowed.
    pub limits: Limits,
    /// The most requests in any 60 seconds.
    pub requests_per_minute: Option<usize>,
}

/// An `https` URL: the only place that a key is sent to.
#[derive(Clone, Debug)]
pub struct Endpoint {
    url: Url,
    destination: Destination,
}

impl Endpoint {
    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// The host and port, as a policy names them.
    pub(crate) fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The URL with no final slash.
    pub fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// An IPv6 address is in brackets.
    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(crate) fn port(&self) -> u16 {
        self.url.port().unwrap_or(443)
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
        let url = url.ok_or(ParseError::NotHttps)?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.query().is_some() || url.fragment().is_some() {
            return Err(ParseError::ExtraUrlParts);
        }
        let host = url.host_str().unwrap_or_default();
        let destination = format!("{host}:{}", url.port().unwrap_or(443)).parse();
        Ok(Self { destination: destination?, url })
    }
}

/// How the upstream takes its key.
#[derive(Clone, Debug)]
pub enum Header {
    /// A header's name and value. In the value, `{key}` stands for the key.
    Template(HeaderName, String),
    /// Basic authentication in this header, with the key as this user's password.
    Basic(HeaderName, String),
}

impl Header {
    /// Basic authentication as `username`.
    pub fn basic(username: &str) -> Result<Self, ParseError> {
        match username.contains(':') {
            true => Err(ParseError::Username),
            false => Ok(Self::Basic(AUTHORIZATION, username.into())),
        }
    }

    /// The header's name.
    pub fn name(&self) -> HeaderName {
        let (Self::Template(name, _) | Self::Basic(name, _)) = self;
        name.clone()
    }

    /// The same value under another name.
    pub fn renamed(self, name: &str) -> Result<Self, ParseError> {
        let name = name.parse().map_err(|_| ParseError::Header)?;
        Ok(match self {
            Self::Template(_, value) => Self::Template(name, value),
            Self::Basic(_, user) => Self::Basic(name, user),
        })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Template(name, value) => write!(f, "{name}: {value}"),
            Self::Basic(name, user) => write!(f, "{name}: Basic {user}:{{key}}"),
        }
    }
}

impl FromStr for Header {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (name, value) = text.split_once(':').unwrap_or((text, "{key}"));
        let is_valid = value.matches("{key}").count() == 1 && HeaderValue::from_str(value).is_ok();
        let name = name.trim().parse().ok().filter(|_| is_valid);
        let name = name.ok_or(ParseError::Header)?;
        Ok(Self::Template(name, value.trim().into()))
    }
}
