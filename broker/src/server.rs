//! The broker's HTTP server: accepts connections, and checks and forwards each request.

use std::{
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use agentbox_api::{BrokerRefusal, DaemonProxy, SandboxId};
use agentbox_policies::{
    Host, RequestPolicy, RequestRefusal,
    http::{self, normalise_path},
};
use anyhow::anyhow;
use futures_util::{FutureExt, future::BoxFuture};
use http_body_util::{Either, Full};
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
    upgrade,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpStream, sync::watch, task::JoinSet};
use tokio_util::sync::DropGuard;

use crate::{
    broker::Broker,
    credential::Credential,
    daemon::DaemonClient,
    key::Key,
    listener::Listener,
    mask::Masked,
    pool::Pool,
    rate::RateLimiter,
    refusal::{Failure, Forbidden, drain, quote},
    rewrite,
    service::Service,
    tasks::Tasks,
    validity::Validity,
    websocket,
};

/// At two descriptors each, this and the relayed ports stay under the usual limit of 1024.
const MAX_CONNECTIONS: usize = 128;
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// Longer than clients keep an idle connection, so that they are the ones to close it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves one sandbox's requests. Dropping it closes its connections and ends all its tasks.
pub struct Server {
    state: Arc<State>,
    listening: JoinSet<()>,
    _cancel_tasks: DropGuard,
}

struct State {
    routes: Vec<Route>,
    daemon: Arc<DaemonClient>,
    tasks: Tasks,
}

/// A service, and what changes as it is used.
struct Route {
    service: Arc<Service>,
    rate: Mutex<RateLimiter>,
    rules: tokio::sync::Mutex<Option<(RequestPolicy, Validity)>>,
    pool: Arc<Pool>,
}

/// Handles the requests that arrive on one listener.
#[derive(Clone)]
struct Handler {
    state: Arc<State>,
    port: u16,
}

/// The WebSocket that a connection has become. It runs in that connection's task, and so counts
/// towards [`MAX_CONNECTIONS`].
type Upgraded = Mutex<Option<BoxFuture<'static, ()>>>;

impl Server {
    /// `daemon` is the current connection to the daemon, which the caller replaces after a restart.
    pub fn new(
        broker: Broker,
        daemon: watch::Receiver<DaemonProxy<'static>>,
        sandbox: SandboxId,
    ) -> Self {
        let (tasks, guard) = Tasks::new();
        let routes = Vec::from_iter(broker.services.iter().map(|service| Route {
            service: service.clone(),
            rate: Mutex::new(RateLimiter::new(service.credential.requests_per_minute)),
            rules: Default::default(),
            pool: Arc::new(Pool::new(service.clone(), tasks.clone())),
        }));
        let daemon = Arc::new(DaemonClient::new(daemon, sandbox, tasks.clone()));
        let state = Arc::new(State { routes, daemon, tasks });
        Self { state, listening: JoinSet::new(), _cancel_tasks: guard }
    }

    /// Serves a listening TCP socket, which the sandbox sees on `port`. Call this within a Tokio
    /// runtime. It replaces any earlier listener, since a restarted container gets a new one.
    pub fn listen(&mut self, listener: OwnedFd, port: u16) -> io::Result<()> {
        let listener = Listener::new(listener)?;
        self.listening = JoinSet::new();
        self.listening.spawn(Handler { state: self.state.clone(), port }.accept(listener));
        Ok(())
    }
}

impl Handler {
    async fn accept(self, listener: Listener) {
        let mut clients = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = clients.join_next() => {}
                (stream, _) = listener.accept(), if clients.len() < MAX_CONNECTIONS => {
                    clients.spawn(self.clone().serve_connection(stream));
                }
            }
        }
    }

    async fn serve_connection(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let upgraded = Upgraded::default();
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.respond(request, &upgraded).await)
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        server.max_buf_size(MAX_BUFFER_BYTES);
        // hyper has answered a malformed request, and a client that left needs no answer.
        let _ = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
        if let Some(websocket) = upgraded.into_inner().unwrap() {
            websocket.await;
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        upgraded: &Upgraded,
    ) -> Response<Either<Masked, Full<Bytes>>> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let whole = uri.path().strip_prefix('/').unwrap_or_default();
        let (name, path) = whole.split_at(whole.find('/').unwrap_or(whole.len()));
        let route = self.state.routes.iter().find(|it| it.service.credential.name == name);
        let admitted = match route {
            Some(route) => {
                route.admit(&request, path, &self.state.daemon).await.map(|it| (route, it))
            }
            None => Err(Failure::Unknown),
        };
        let failure = match admitted {
            Ok((route, target)) => match self.forward(route, request, &target, upgraded).await {
                Ok(response) => return response.map(Either::Left),
                Err(failure) => failure,
            },
            Err(failure) => {
                drain(request, &self.state.tasks);
                failure
            }
        };

        let credential = route.map(|it| &it.service.credential);
        // The query is not quoted, since it may hold the stand-in.
        let path = if credential.is_some() { path } else { uri.path() };
        let quoted = quote(&method, path);
        let upstream = credential.map(|it| it.upstream.destination().to_string());
        let cause = failure.cause(name, upstream.as_deref().unwrap_or_default());
        if !matches!(failure, Failure::Fault(_) | Failure::WebSocket) {
            let is_administrators =
                matches!(failure, Failure::Forbidden(Forbidden::ByAdministrator));
            let deny_rule = match &failure {
                Failure::Forbidden(Forbidden::ByRule(rule)) => Some(rule.clone()),
                _ => None,
            };
            let request = format!("{quoted}: {cause}");
            self.state
                .daemon
                .log(BrokerRefusal { upstream, request, is_administrators, deny_rule, lost: 0 })
                .await;
        }
        let is_git = credential.is_some_and(|it| it.limits.is_git);
        failure.response(&quoted, &cause, is_git).map(Either::Right)
    }

    async fn forward(
        &self,
        route: &Route,
        mut request: Request<Incoming>,
        target: &str,
        upgraded: &Upgraded,
    ) -> Result<Response<Masked>, Failure> {
        let sandbox = websocket::is_handshake(&request).then(|| upgrade::on(&mut request));
        let mut request = rewrite::to_upstream(&route.service, request, target)?;
        if sandbox.is_some() {
            websocket::set_headers(request.headers_mut());
        }
        let (mut response, addresses) = route.pool.send(request, &self.state.daemon).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(rewrite::to_sandbox(&route.service, response, target, self.port)?);
        }
        let sandbox = sandbox.filter(|_| websocket::is_named_in(response.headers()));
        let sandbox =
            sandbox.ok_or_else(|| anyhow!("it switched to a protocol that was not asked for"))?;
        let relay = websocket::relay(
            sandbox,
            upgrade::on(&mut response),
            Key::patterns(&[&route.service.key]),
        );
        let mut response = rewrite::to_sandbox(&route.service, response, target, self.port)?;
        websocket::set_headers(response.headers_mut());

        let (pool, daemon) = (route.pool.clone(), self.state.daemon.clone());
        let websocket = async move {
            tokio::select! {
                () = relay => {}
                () = pool.until_forbidden(&daemon, &addresses) => {}
            }
        };
        *upgraded.lock().unwrap() = Some(websocket.boxed());
        Ok(response)
    }
}

impl Route {
    /// Checks a request, and returns the path and query to ask the upstream for.
    async fn admit(
        &self,
        request: &Request<Incoming>,
        path: &str,
        daemon: &DaemonClient,
    ) -> Result<String, Failure> {
        if !rewrite::has_stand_in(&self.service, request) {
            return Err(Failure::StandIn);
        }
        let path = normalise_path(path).map_err(Failure::Path)?;
        let query = rewrite::query_without_stand_in(&self.service, request);
        let Credential { limits, requests_per_minute, .. } = &self.service.credential;
        // Each message can be a request of any kind, which these limits would not see.
        let binds_each_request =
            limits.is_git || limits.methods.is_some() || requests_per_minute.is_some();
        if binds_each_request && websocket::is_handshake(request) {
            return Err(Failure::WebSocket);
        }
        limits.check(request.method().as_str(), &path, &query).map_err(Failure::Limit)?;
        let head = rewrite::head_of(request, path.clone(), query.clone());
        self.check_rules(&head, daemon).await?;
        self.rate.lock().unwrap().admit(Instant::now()).map_err(Failure::Rate)?;
        Ok(if query.is_empty() { path } else { format!("{path}?{query}") })
    }

    /// Holds a request to the deny rules and the ceiling, with the last ones while the daemon is down.
    async fn check_rules(
        &self,
        head: &http::Request,
        daemon: &DaemonClient,
    ) -> Result<(), Failure> {
        let upstream = &self.service.credential.upstream;
        // Only names have request rules.
        if !matches!(upstream.destination().host, Host::Name(_)) {
            return Ok(());
        }
        let mut known = self.rules.lock().await;
        if !known.as_ref().is_some_and(|(_, validity)| validity.is_current()) {
            match daemon.request_rules(upstream.destination()).await {
                Ok(rules) => *known = Some(rules),
                Err(_) if known.as_ref().is_some_and(|(_, it)| !it.has_lapsed()) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let path = normalise_path(&format!("{}{}", upstream.url().path(), head.path));
        let head = http::Request { path: path.map_err(Failure::Path)?, ..head.clone() };
        match known.as_ref().map(|(rules, _)| rules.judge_bounds(&head)) {
            Some(Ok(())) => Ok(()),
            Some(Err(RequestRefusal::DenyRule(rule))) => {
                Err(Failure::Forbidden(Forbidden::ByRule(rule.to_string())))
            }
            _ => Err(Failure::Forbidden(Forbidden::ByAdministrator)),
        }
    }
}
