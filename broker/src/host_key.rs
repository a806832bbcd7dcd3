//! A key that is added to requests on inspected connections.

use std::{collections::BTreeMap, fmt, slice};

use agentbox_policies::{DomainName, Rule, allows, http::Request};
use hyper::header::{COOKIE, HeaderMap, HeaderName, HeaderValue};
use tokio_rustls::TlsConnector;

use crate::{
    credential::Header,
    error::Error,
    key::{Key, StandIn},
    rewrite,
    transport::Transport,
};

/// Where servers take a key from, besides [`rewrite::KEY_HEADERS`].
const OTHER_HEADERS: [&str; 6] =
    ["api-key", "deploy-token", "job-token", "private-token", "x-access-token", "x-auth-token"];
const KEY_PARAMETERS: [&str; 8] = [
    "access_token",
    "api_key",
    "apikey",
    "bearer_token",
    "client_secret",
    "job_token",
    "oauth_token",
    "private_token",
];
/// Google's APIs also take their key as the parameter `key`, which elsewhere means anything.
const GOOGLE_HEADER: &str = "x-goog-api-key";
const SCHEMES: [&[u8]; 2] = [b"Bearer ", b"token "];

/// Everything about such a credential except its key.
#[derive(Clone, Debug)]
pub struct HostCredential {
    /// For messages.
    pub name: String,
    /// The requests that get the key.
    pub hosts: Vec<Rule>,
    /// The header that carries it.
    pub header: Header,
    /// The workload's variables. In a value, `{key}` is the stand-in.
    pub variables: BTreeMap<String, String>,
    /// What happens to a request that brings a key of its own.
    pub other_keys: OtherKeys,
}

/// What happens to a request that brings a key of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OtherKeys {
    /// Any such request to the credential's hosts is refused.
    #[default]
    RefusedOnHost,
    /// One that would get the key is refused if it already has that header.
    Refused,
    /// The header is replaced.
    Replaced,
}

/// A [`HostCredential`], its key, and a new random stand-in.
pub struct HostKey {
    pub(crate) credential: HostCredential,
    pub(crate) key: Key,
    /// It trusts only what the caller does, and nothing of the sandbox's.
    pub(crate) tls: TlsConnector,
    stand_in: StandIn,
}

impl HostKey {
    /// White space around `key` is ignored.
    pub fn new(
        credential: HostCredential,
        key: &[u8],
        transport: &Transport,
    ) -> Result<Self, Error> {
        let (key, stand_in) = (Key::new(key, &credential.header)?, StandIn::random()?);
        Ok(Self { credential, key, tls: transport.tls.clone(), stand_in })
    }

    /// Whether `text` contains the key, as it is or as its header encodes it.
    pub fn key_is_in(&self, text: &[u8]) -> bool {
        self.key.is_in(text)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let fill = |template: &str| template.replace("{key}", self.stand_in.as_str());
        self.credential.variables.iter().map(move |(name, it)| (name.clone(), fill(it)))
    }

    pub(crate) fn has_site(&self, name: &DomainName, port: u16) -> bool {
        self.credential.hosts.iter().any(|rule| rule.has_site(name, port))
    }

    /// Whether a request to this site is to get the key.
    pub(crate) fn is_for(&self, name: &DomainName, port: u16, request: &Request) -> bool {
        let mut rules = self.credential.hosts.iter().filter(|rule| rule.has_site(name, port));
        rules.any(|rule| allows(slice::from_ref(rule), request))
    }

    /// Tools name the scheme that their server wants, and one host can want several.
    fn value_for(&self, given: Option<&HeaderValue>) -> HeaderValue {
        let scheme =
            given.and_then(|it| it.as_bytes().strip_suffix(self.stand_in.as_str().as_bytes()));
        let scheme = scheme.filter(|it| SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(it)));
        scheme.and_then(|scheme| self.key.after(scheme)).unwrap_or_else(|| self.key.value.clone())
    }
}

/// Adds the keys of `matching` to a request, for a site that has the keys `all`. The error is a
/// clause that says why the request is refused.
pub fn add_keys(
    all: &[&HostKey],
    matching: &[&HostKey],
    headers: &mut HeaderMap,
    query: &str,
) -> Result<(), String> {
    let mut added = HeaderMap::new();
    for key in matching {
        let (name, HostCredential { name: credential, other_keys, .. }) =
            (key.credential.header.name(), &key.credential);
        if *other_keys == OtherKeys::Refused && headers.contains_key(&name) {
            return Err(format!("it has the header {name}, which the secret {credential} is for"));
        }
        added.entry(&name).or_insert(key.value_for(headers.get(&name)));
    }
    if let Some(guard) = all.iter().find(|it| it.credential.other_keys == OtherKeys::RefusedOnHost)
    {
        if has_other_key(all, headers, query) {
            let name = &guard.credential.name;
            return Err(format!(
                "it has a key of its own, and this host takes only the credential {name}"
            ));
        }
        // A session's cookie is a key too.
        rewrite::remove_if(headers, |name, _| name == COOKIE || is_key_header(all, name));
    }
    headers.extend(added);
    Ok(())
}

fn has_other_key(all: &[&HostKey], headers: &HeaderMap, query: &str) -> bool {
    // An LFS server may tell its client which header to send, and ours was masked in that answer.
    let is_ours = |value: &[u8]| {
        all.iter().any(|key| key.stand_in.is_in(value))
            || memchr::memmem::find(value, b"********").is_some()
    };
    let is_googles = all.iter().any(|key| key.credential.header.name() == GOOGLE_HEADER);
    let parameters = query.split(';').flat_map(|it| url::form_urlencoded::parse(it.as_bytes()));
    let mut in_query = parameters.filter(|(name, _)| {
        let name = name.split('[').next().unwrap_or_default().to_ascii_lowercase();
        KEY_PARAMETERS.contains(&&*name) || is_googles && name == "key"
    });
    headers.iter().any(|(name, value)| is_key_header(all, name) && !is_ours(value.as_bytes()))
        || in_query.any(|(_, value)| all.iter().all(|key| key.stand_in.as_str() != value))
}

fn is_key_header(all: &[&HostKey], name: &HeaderName) -> bool {
    let dashed = rewrite::dashed(name);
    rewrite::KEY_HEADERS.iter().chain(&OTHER_HEADERS).any(|known| *known == dashed)
        || all.iter().any(|key| rewrite::dashed(&key.credential.header.name()) == dashed)
}

impl fmt::Debug for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostKey").field("name", &self.credential.name).finish_non_exhaustive()
    }
}
