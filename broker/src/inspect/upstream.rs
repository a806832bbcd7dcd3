//! The connections to the real server that serve one connection of the sandbox's.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    time::Duration,
};

use agentbox_policies::DomainName;
use anyhow::{Context as _, Result, anyhow};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http_body_util::{BodyExt, Empty, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response, Uri, Version,
    body::{Body as _, Bytes, Incoming},
    client::conn::{http1, http2},
    header::HOST,
};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::BufReader,
    net::{TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use super::context::{Context, HTTP_1, HTTP_2};
use crate::{
    dial::{Stream, set_options},
    rewrite,
    tasks::Tasks,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried as well (RFC 8305).
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
/// For a client that speaks HTTP/2 to a server that does not.
const MAX_CONNECTIONS: usize = 16;
/// How long a connection whose answer has ended may take to become ready for the next request.
const READY_TIMEOUT: Duration = Duration::from_secs(1);
/// rustls by itself reads 4 KiB at a time.
pub const READ_BUFFER_BYTES: usize = 64 << 10;
pub const MAX_BUFFER_BYTES: usize = 256 << 10;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// Where a server is.
#[derive(Clone)]
pub struct Server {
    /// The one that the sandbox chose comes first.
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub is_container: bool,
}

impl Server {
    pub async fn connect(&self, context: &Context) -> Result<TcpStream> {
        let race = async {
            let (mut waiting, mut trying) = (self.addresses.iter(), FuturesUnordered::new());
            let mut fault = None;
            loop {
                trying.extend(waiting.next().map(|&address| self.connect_to(context, address)));
                tokio::select! {
                    outcome = trying.next() => match outcome {
                        Some(Ok(stream)) => return Ok(stream),
                        Some(Err(error)) => drop(fault.get_or_insert(error)),
                        None => return Err(fault.unwrap_or_else(|| anyhow!("it has no address"))),
                    },
                    () = sleep(NEXT_ADDRESS_DELAY), if waiting.len() > 0 => {}
                }
            }
        };
        timeout(CONNECT_TIMEOUT, race).await.ok().context("connecting took too long")?
    }

    async fn connect_to(&self, context: &Context, address: IpAddr) -> Result<TcpStream> {
        let daemon = &context.daemon;
        let ask = || async {
            daemon.inspection().await?.socket(daemon.sandbox(), address.is_ipv6()).await
        };
        let socket = match address {
            _ if self.is_container => {
                TcpSocket::from_std_stream(OwnedFd::from(daemon.across_restart(ask).await?).into())
            }
            IpAddr::V4(_) => TcpSocket::new_v4()?,
            IpAddr::V6(_) => TcpSocket::new_v6()?,
        };
        let address = SocketAddr::new(address, self.port);
        set_options(
            socket
                .connect(address)
                .await
                .with_context(|| format!("cannot connect to {address}"))?,
        )
    }
}

pub struct Upstream {
    context: Arc<Context>,
    /// The name to verify. Without one, requests go in the clear, as they came.
    tls_name: Option<DomainName>,
    tasks: Tasks,
    /// Held while it is not known whether the server speaks HTTP/2.
    multiplexed: tokio::sync::Mutex<Multiplexed>,
    idle: Arc<Mutex<Vec<http1::SendRequest<Body>>>>,
    /// One for each HTTP/1 connection that it may have.
    slots: Arc<Semaphore>,
    /// The sandbox's permits for all of those but the first.
    extra: Mutex<Vec<OwnedSemaphorePermit>>,
}

enum Multiplexed {
    Unknown,
    No,
    Yes(http2::SendRequest<Body>),
}

/// Keeps an HTTP/1 connection busy until the response's body has been read.
#[derive(Default)]
pub struct InUse(Option<Borrowed>);

struct Borrowed {
    sender: http1::SendRequest<Body>,
    idle: Arc<Mutex<Vec<http1::SendRequest<Body>>>>,
    _slot: OwnedSemaphorePermit,
}

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some(Borrowed { sender, idle, _slot }) = self.0.take() {
            idle.lock().unwrap().push(sender);
        }
    }
}

impl Upstream {
    pub fn new(context: Arc<Context>, tls_name: Option<DomainName>, tasks: Tasks) -> Self {
        let (multiplexed, slots) = (Multiplexed::Unknown.into(), Arc::new(Semaphore::new(1)));
        Self {
            context,
            tls_name,
            tasks,
            multiplexed,
            idle: Arc::default(),
            slots,
            extra: Mutex::default(),
        }
    }

    /// `request` has a path for its target, and a `Host`. One that came by HTTP/2 goes on that way
    /// if the server can take it, as gRPC needs.
    pub async fn send(
        &self,
        server: &Server,
        request: Request<Body>,
    ) -> Result<(Response<Incoming>, InUse)> {
        if request.version() == Version::HTTP_2
            && let Some(mut sender) = self.multiplexed(server).await?
        {
            return Ok((sender.send_request(for_http2(request)?).await?, InUse::default()));
        }
        let _slot = self.slot().await?;
        let (mut head, body) = request.into_parts();
        head.version = Version::HTTP_11;
        rewrite::announce_body(&mut head.headers, &body);
        let mut request = Request::from_parts(head, body);
        loop {
            let (mut sender, is_new) = match self.take_idle().await {
                Some(sender) => (sender, false),
                None => (self.start_http1(self.open(server, &[HTTP_1]).await?.0).await?, true),
            };
            // A server may close an idle connection just as it is used. The client would try again.
            let copy = (!is_new && request.method().is_safe() && request.body().is_end_stream())
                .then(|| without_body(&request));
            match sender.try_send_request(request).await {
                Ok(response) => {
                    return Ok((
                        response,
                        InUse(Some(Borrowed { sender, idle: self.idle.clone(), _slot })),
                    ));
                }
                Err(mut error) => match error.take_message().filter(|_| !is_new).or(copy) {
                    Some(again) => request = again,
                    None => return Err(error.into_error().into()),
                },
            }
        }
    }

    async fn multiplexed(&self, server: &Server) -> Result<Option<http2::SendRequest<Body>>> {
        let mut known = self.multiplexed.lock().await;
        match &*known {
            Multiplexed::No => return Ok(None),
            Multiplexed::Yes(sender) if !sender.is_closed() => return Ok(Some(sender.clone())),
            _ => {}
        }
        let (stream, is_http2) = self.open(server, &[HTTP_2, HTTP_1]).await?;
        if !is_http2 {
            let sender = self.start_http1(stream).await?;
            self.idle.lock().unwrap().push(sender);
            *known = Multiplexed::No;
            return Ok(None);
        }
        let (sender, connection) =
            http2::handshake(self.tasks.clone(), TokioIo::new(stream)).await?;
        self.tasks.spawn(connection);
        *known = Multiplexed::Yes(sender.clone());
        Ok(Some(sender))
    }

    async fn slot(&self) -> Result<OwnedSemaphorePermit> {
        if self.slots.available_permits() == 0 {
            let mut extra = self.extra.lock().unwrap();
            if extra.len() + 1 < MAX_CONNECTIONS
                && let Ok(permit) = self.context.extra_upstreams.clone().try_acquire_owned()
            {
                extra.push(permit);
                self.slots.add_permits(1);
            }
        }
        Ok(self.slots.clone().acquire_owned().await?)
    }

    async fn take_idle(&self) -> Option<http1::SendRequest<Body>> {
        loop {
            let mut sender = self.idle.lock().unwrap().pop()?;
            if let Ok(Ok(())) = timeout(READY_TIMEOUT, sender.ready()).await {
                return Some(sender);
            }
        }
    }

    /// Also says whether the server chose HTTP/2.
    async fn open(&self, server: &Server, protocols: &[&[u8]]) -> Result<(Box<dyn Stream>, bool)> {
        let Some(name) = &self.tls_name else {
            return Ok((Box::new(server.connect(&self.context).await?), false));
        };
        let connector = self.context.connector(name, server.port).await?;
        let stream =
            BufReader::with_capacity(READ_BUFFER_BYTES, server.connect(&self.context).await?);
        let connector = connector.with_alpn(protocols.iter().map(|it| it.to_vec()).collect());
        let handshake = connector.connect(ServerName::try_from(name.to_string())?, stream);
        let stream = timeout(CONNECT_TIMEOUT, handshake).await.ok().context("TLS took too long")?;
        let stream = stream.with_context(|| {
            format!(
                "TLS to {name} failed (a private CA must be in the host's store or SSL_CERT_FILE)"
            )
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP_2);
        Ok((Box::new(stream), is_http2))
    }

    async fn start_http1(&self, stream: Box<dyn Stream>) -> Result<http1::SendRequest<Body>> {
        let mut client = http1::Builder::new();
        client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER_BYTES);
        let (sender, connection) = client.handshake(TokioIo::new(stream)).await?;
        self.tasks.spawn(connection.with_upgrades());
        Ok(sender)
    }
}

/// There the host is part of the target.
fn for_http2(mut request: Request<Body>) -> Result<Request<Body>> {
    let host = request.headers_mut().remove(HOST).context("the request has no host")?;
    let uri = Uri::builder().scheme("https").authority(host.as_bytes());
    *request.uri_mut() = uri.path_and_query(request.uri().to_string()).build()?;
    Ok(request)
}

fn without_body(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(Empty::new().map_err(|never| match never {}).boxed_unsync());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    (*copy.headers_mut(), *copy.extensions_mut()) =
        (request.headers().clone(), request.extensions().clone());
    copy
}
