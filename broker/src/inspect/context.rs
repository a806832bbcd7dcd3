//! What all of a sandbox's inspected connections share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use agentbox_policies::DomainName;
use anyhow::Result;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer},
    server::NoServerSessionStorage,
};
use tokio::{
    sync::{OnceCell, Semaphore},
    task::spawn_blocking,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    daemon::DaemonClient,
    host_key::HostKey,
    transport::{Transport, cryptography},
};

pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

const MAX_CERTIFICATES: usize = 256;
/// Connections to servers beyond the first for each of the sandbox's own.
const MAX_EXTRA_UPSTREAMS: usize = 64;

/// Gives the certificates to trust besides the sandbox's own. It may block, and is called when an
/// inspected server is first verified.
pub type LoadRoots = Arc<dyn Fn() -> Vec<CertificateDer<'static>> + Send + Sync>;

pub struct Context {
    pub daemon: Arc<DaemonClient>,
    pub extra_upstreams: Arc<Semaphore>,
    keys: Arc<[HostKey]>,
    roots: LoadRoots,
    connector: OnceCell<TlsConnector>,
    acceptors: Mutex<HashMap<DomainName, TlsAcceptor>>,
}

impl Context {
    pub fn new(daemon: DaemonClient, keys: Arc<[HostKey]>, roots: LoadRoots) -> Self {
        Self {
            daemon: Arc::new(daemon),
            extra_upstreams: Arc::new(Semaphore::new(MAX_EXTRA_UPSTREAMS)),
            keys,
            roots,
            connector: OnceCell::new(),
            acceptors: Mutex::default(),
        }
    }

    pub fn keys_for(&self, name: &DomainName, port: u16) -> Vec<&HostKey> {
        self.keys.iter().filter(|key| key.has_site(name, port)).collect()
    }

    /// Answers as `name`, with a certificate from the sandbox's CA.
    pub async fn acceptor(&self, name: &DomainName) -> Result<TlsAcceptor> {
        if let Some(known) = self.acceptors.lock().unwrap().get(name) {
            return Ok(known.clone());
        }
        let daemon = &self.daemon;
        let issue = || async {
            daemon.inspection().await?.certificate(daemon.sandbox(), name.as_str()).await
        };
        let (certificate, key) = daemon.across_restart(issue).await?;
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.into()))?;
        config.alpn_protocols = vec![HTTP_2.into(), HTTP_1.into()];
        // On loopback, resuming a session would save less than keeping it costs.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let mut acceptors = self.acceptors.lock().unwrap();
        if acceptors.len() == MAX_CERTIFICATES {
            acceptors.clear();
        }
        Ok(acceptors.entry(name.clone()).or_insert(Arc::new(config).into()).clone())
    }

    /// Verifies the server of a site. Where a key may go, the sandbox's certificates have no say.
    pub async fn connector(&self, name: &DomainName, port: u16) -> Result<&TlsConnector> {
        if let Some(key) = self.keys.iter().find(|key| key.has_site(name, port)) {
            return Ok(&key.tls);
        }
        let load = || async {
            let (daemon, load_roots) = (&self.daemon, self.roots.clone());
            let ask = || async { daemon.inspection().await?.trusted_roots(daemon.sandbox()).await };
            let own = daemon.across_restart(ask).await?;
            let roots =
                own.into_iter().map(Into::into).chain(spawn_blocking(move || load_roots()).await?);
            Ok(Transport::new(roots.collect(), Matcher::builder().build())?.tls)
        };
        self.connector.get_or_try_init(load).await
    }
}
