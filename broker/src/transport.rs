//! The host's settings for outgoing connections: trusted certificates and proxies.

use std::sync::Arc;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer};
use tokio_rustls::TlsConnector;

use crate::{credential::Endpoint, error::Error};

/// How the broker connects to upstreams. Make one, and use it for every [`Service`](crate::Service).
pub struct Transport {
    pub(crate) tls: TlsConnector,
    proxies: Matcher,
}

impl Transport {
    /// Trusts those of `roots` that can be parsed, and connects through the proxy that `proxies`
    /// gives for an upstream, if any.
    pub fn new(roots: Vec<CertificateDer<'_>>, proxies: Matcher) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        if store.is_empty() {
            return Err(Error::NoRoots);
        }
        let config = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(Error::Tls)?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Self { tls: Arc::new(config).into(), proxies })
    }

    pub(crate) fn proxy_for(&self, endpoint: &Endpoint) -> Result<Option<Intercept>, Error> {
        let uri = endpoint.url().as_str().parse().map_err(|_| Error::InvalidUpstream)?;
        match self.proxies.intercept(&uri) {
            Some(proxy) if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) => {
                Err(Error::SocksProxy(endpoint.host().into()))
            }
            proxy => Ok(proxy),
        }
    }
}

#[expect(deprecated, reason = "ring needs no cmake; it lacks only post-quantum key exchange")]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
