//! Who may call, and as whom.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use agentbox_sandbox::daemon;
use anyhow::ensure;
use axum::http::{HeaderMap, HeaderValue, header, request::Parts, uri::Authority};
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use crate::{
    error::{Error, Result},
    owner::Owner,
    settings::Settings,
};

/// Anyone on the machine can cause a question to the daemon, which has room for few of ours.
const MAX_QUESTIONS: usize = 8;
const NO_KEY: Error = Error::Unauthenticated("this needs a key, in X-API-Key or as a bearer token");

/// One connection.
pub struct Peer {
    pub from: SocketAddr,
    to: SocketAddr,
    is_own: OnceCell<bool>,
    was_admitted: AtomicBool,
}

impl Peer {
    pub(super) fn new(from: SocketAddr, to: SocketAddr) -> Self {
        let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        Self {
            from: plain(from),
            to: plain(to),
            is_own: OnceCell::new(),
            was_admitted: false.into(),
        }
    }

    /// Whether any of its requests had an owner.
    pub(super) fn was_admitted(&self) -> bool {
        self.was_admitted.load(Relaxed)
    }
}

pub struct Access {
    keys: HashMap<String, Owner>,
    origins: Vec<String>,
    /// Whether the daemon can tell that a connection is from our own user.
    knows_callers: bool,
    questions: Semaphore,
}

impl Access {
    /// Refuses settings that would open the service to the network.
    pub fn new(settings: &Settings, has_daemon: bool) -> anyhow::Result<Arc<Self>> {
        let Settings { keys, origins, behind_proxy, .. } = settings.clone();
        ensure!(
            has_daemon || !keys.is_empty(),
            "with --kubernetes every caller needs a key; add \"keys\" to the settings"
        );
        ensure!(
            !behind_proxy || !keys.is_empty(),
            "behind a proxy every caller needs a key; add \"keys\" to the settings"
        );
        for address in
            [settings.grpc, settings.rest].into_iter().flatten().filter(|it| !it.ip().is_loopback())
        {
            ensure!(
                !keys.is_empty(),
                "other machines can reach {address}; add \"keys\" to the settings, and \"tls\""
            );
            ensure!(
                settings.tls.is_some() || behind_proxy,
                "keys would cross the network to {address} in the clear; add \"tls\" to the settings, or use \
                 --behind-proxy if a proxy in front has TLS"
            );
        }
        let knows_callers = has_daemon && !behind_proxy;
        Ok(Arc::new(Self {
            keys,
            origins,
            knows_callers,
            questions: Semaphore::new(MAX_QUESTIONS),
        }))
    }

    pub fn cors(&self) -> CorsLayer {
        let origins = self.origins.iter().filter_map(|it| HeaderValue::from_str(it).ok());
        CorsLayer::new()
            .allow_origin(Vec::from_iter(origins))
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(Any)
            .max_age(Duration::from_secs(600))
    }

    /// For what needs no key: refuses a web page, which the user's own browser runs.
    pub fn refuse_pages(&self, request: &Parts, peer: &Peer) -> Result<()> {
        let is_listed = |origin: &HeaderValue| self.origins.iter().any(|it| origin == it);
        if !request.headers.get_all(header::ORIGIN).iter().all(is_listed) {
            return Err(Error::Forbidden(
                "this Origin is not among the service's \"origins\"".into(),
            ));
        }
        // A page whose own name leads to loopback is of the same origin, and need not send that.
        if self.is_local(peer)
            && key(&request.headers).and_then(|it| self.owner_of(it)).is_none()
            && !names_loopback(request)
        {
            return Err(Error::Forbidden(
                "without a key, the Host must be localhost or a loopback address".into(),
            ));
        }
        Ok(())
    }

    pub async fn admit(&self, request: &Parts, peer: &Peer) -> Result<Owner> {
        self.refuse_pages(request, peer)?;
        let owner = match key(&request.headers) {
            Some(key) => {
                self.owner_of(key).ok_or(Error::Unauthenticated("this key is not known"))?
            }
            None if self.is_local(peer) && self.is_own(peer).await? => Owner::default(),
            None => return Err(NO_KEY),
        };
        peer.was_admitted.store(true, Relaxed);
        Ok(owner)
    }

    /// The time that this takes says nothing of a key, only of its hash.
    fn owner_of(&self, key: &[u8]) -> Option<Owner> {
        self.keys.get(&format!("{:x}", Sha256::digest(key))).cloned()
    }

    fn is_local(&self, peer: &Peer) -> bool {
        self.knows_callers && peer.from.ip().is_loopback() && peer.to.ip().is_loopback()
    }

    async fn is_own(&self, peer: &Peer) -> Result<bool> {
        let ask = async || {
            let _turn = self.questions.acquire().await;
            let (from, to) = (peer.from.to_string(), peer.to.to_string());
            agentbox_sandbox::Result::<_>::Ok(
                daemon::connect().await?.is_own_connection(&from, &to).await?,
            )
        };
        Ok(*peer.is_own.get_or_try_init(ask).await?)
    }
}

fn key(headers: &HeaderMap) -> Option<&[u8]> {
    let given = |name| headers.get(name).map(HeaderValue::as_bytes).filter(|it| !it.is_empty());
    given("x-api-key").or_else(|| {
        let value = given("authorization")?;
        let bearer =
            value.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        Some(bearer.map_or(value, |(_, key)| key))
    })
}

fn names_loopback(request: &Parts) -> bool {
    let named = || request.headers.get(header::HOST)?.to_str().ok()?.parse::<Authority>().ok();
    request.uri.authority().cloned().or_else(named).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    })
}
