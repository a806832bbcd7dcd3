//! A verified TLS connection to an upstream, directly or through the host's proxy.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::Empty;
use hyper::{
    Request,
    body::Bytes,
    client::conn::http1,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use rustix::net::sockopt::set_socket_keepalive;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    credential::Endpoint, daemon::DaemonClient, error::Error, refusal::Failure, tasks::Tasks,
    transport::Transport,
};

/// How long one address may take to connect before the next is tried.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(5);
/// Behind a proxy, the host's own resolver may never answer.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Dialler {
    endpoint: Endpoint,
    proxy: Option<Intercept>,
    tls: TlsConnector,
}

impl Dialler {
    pub fn new(endpoint: Endpoint, transport: &Transport) -> Result<Self, Error> {
        Ok(Self { proxy: transport.proxy_for(&endpoint)?, tls: transport.tls.clone(), endpoint })
    }

    /// Connects. Also returns the upstream's addresses that the connection may lead to.
    pub async fn dial(
        &self,
        daemon: &DaemonClient,
        tasks: &Tasks,
    ) -> Result<(Box<dyn Stream>, Vec<IpAddr>), Failure> {
        // First, so that a forbidden name is not even looked up.
        self.approve(daemon, &[]).await?;
        let host = self.endpoint.host();
        let lookup = lookup_host((unbracketed(host), self.endpoint.port()));
        let (stream, addresses): (Box<dyn Stream>, _) = match &self.proxy {
            None => {
                let found = lookup.await.context("its name cannot be looked up")?;
                let (stream, address) = self.first_to_answer(found.collect(), daemon).await?;
                (Box::new(stream), vec![address])
            }
            Some(proxy) => {
                let found = timeout(PROXIED_LOOKUP_TIMEOUT, lookup).await.into_iter().flatten();
                let addresses = Vec::from_iter(found.flatten().map(|address| address.ip()));
                self.approve(daemon, &addresses).await?;
                (self.tunnel(proxy, tasks).await.context("the host's proxy failed")?, addresses)
            }
        };
        Ok((self.start_tls(host, stream).await?, addresses))
    }

    /// Asks the daemon about each address. If there is none, asks about the name alone.
    pub async fn approve(
        &self,
        daemon: &DaemonClient,
        addresses: &[IpAddr],
    ) -> Result<(), Failure> {
        let name_alone = addresses.is_empty().then_some(None);
        for address in
            addresses.iter().map(|&address| Some(address)).chain(name_alone).collect::<Vec<_>>()
        {
            if let Some(why) = daemon.check(self.endpoint.destination(), address).await? {
                return Err(Failure::Forbidden(why));
            }
        }
        Ok(())
    }

    async fn first_to_answer(
        &self,
        addresses: Vec<SocketAddr>,
        daemon: &DaemonClient,
    ) -> Result<(TcpStream, IpAddr), Failure> {
        let (mut forbidden, mut fault) = (None, None);
        for address in addresses {
            let verdict = daemon.check(self.endpoint.destination(), Some(address.ip()));
            if let Some(why) = verdict.await? {
                forbidden = Some(Failure::Forbidden(why));
                continue;
            }
            fault = Some(match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok((set_options(stream)?, address.ip())),
                Ok(Err(error)) => anyhow!("cannot connect to {address}: {error}").into(),
                Err(_) => anyhow!("{address} does not answer").into(),
            });
        }
        Err(fault.or(forbidden).unwrap_or_else(|| anyhow!("its name has no address").into()))
    }

    async fn tunnel(&self, proxy: &Intercept, tasks: &Tasks) -> Result<Box<dyn Stream>> {
        let (host, is_tls) =
            (proxy.uri().host().unwrap_or_default(), proxy.uri().scheme_str() == Some("https"));
        let port = proxy.uri().port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let stream = Box::new(set_options(TcpStream::connect((unbracketed(host), port)).await?)?);
        let stream = if is_tls { self.start_tls(host, stream).await? } else { stream };
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tasks.spawn(connection.with_upgrades());

        let target = format!("{}:{}", self.endpoint.host(), self.endpoint.port());
        let mut request = Request::connect(&target).header(HOST, &target);
        if let Some(password) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, password);
        }
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
    }

    async fn start_tls(&self, host: &str, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        let name = ServerName::try_from(unbracketed(host).to_owned())?;
        Ok(Box::new(self.tls.connect(name, stream).await.context("TLS failed")?))
    }
}

pub fn set_options(stream: TcpStream) -> Result<TcpStream> {
    stream.set_nodelay(true)?;
    set_socket_keepalive(&stream, true)?;
    Ok(stream)
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
