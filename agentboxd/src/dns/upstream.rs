//! Asking the real resolver, in a query built afresh: only the name and the type are the sandbox's.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use rustix::net::{SendFlags, SocketType};
use tokio::{
    io::AsyncWriteExt,
    net::TcpSocket,
    time::{Instant, timeout_at},
};

use super::message;
use crate::{host::name_service::ResolvConf, kernel::namespace::Namespace};

/// How long a server has to itself before the next is asked as well.
pub const HEAD_START: Duration = Duration::from_millis(700);
/// The daemon gives up this much sooner than libc, so that libc still gets the SERVFAIL.
const MARGIN: Duration = Duration::from_millis(300);
/// Bounds on what `resolv.conf` asks for. Other clients than libc wait five seconds whatever it
/// says, and a lookup that waits takes up one of its sandbox's places.
const MIN_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
const ROUNDS: usize = 2;
const MAX_DATAGRAM: usize = 4096;

/// The resolver that a sandbox's allowed lookups are forwarded to.
pub struct Upstream {
    pub conf: Arc<ResolvConf>,
    /// Where its servers are reached from.
    pub namespace: Arc<Namespace>,
    /// Whether it is that of a container engine.
    pub is_engine: bool,
}

/// A server's message, and the bytes that it came in.
pub struct Response {
    pub message: Message,
    pub bytes: Box<[u8]>,
}

/// The error says what went wrong, for the sandbox to read.
pub async fn ask(upstream: &Upstream, query: &Query) -> Result<Response, String> {
    let query = Query::query(query.name.to_lowercase(), query.query_type);
    let servers = &upstream.conf.servers;
    let mut untried = servers.iter().cycle().take(ROUNDS * servers.len());
    let mut failure = None;
    let mut attempts = FuturesUnordered::new();
    let deadline =
        Instant::now() + upstream.conf.timeout().clamp(MIN_TIMEOUT, MAX_TIMEOUT) - MARGIN;
    loop {
        attempts.extend(untried.next().map(|&server| exchange(upstream, server, &query)));
        match timeout_at(deadline.min(Instant::now() + HEAD_START), attempts.next()).await {
            Ok(Some(Ok(response))) => return Ok(response),
            Ok(Some(Err(error))) => failure = Some(error),
            Err(_) if Instant::now() < deadline => {}
            Ok(None) | Err(_) => break,
        }
    }
    Err(match failure {
        Some(error) => format!("the resolver failed ({error})"),
        None => "the resolver did not answer".into(),
    })
}

async fn exchange(upstream: &Upstream, server: SocketAddr, query: &Query) -> io::Result<Response> {
    let mut request = Message::new(rand::random(), MessageType::Query, OpCode::Query);
    request.metadata.recursion_desired = true;
    request.add_query(query.clone()).set_edns(message::edns());
    let mut response = over_udp(upstream, server, &request).await?;
    if response.message.metadata.response_code == ResponseCode::FormErr {
        // Some home routers still know no EDNS.
        request.edns = None;
        response = over_udp(upstream, server, &request).await?;
    }
    if response.message.metadata.truncation {
        // Boxed, so that the rare case does not make every lookup's task larger.
        response = Box::pin(over_tcp(upstream, server, &request)).await?;
    }
    match response.message.metadata.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(response),
        code => Err(io::Error::other(code.to_string())),
    }
}

async fn over_udp(
    upstream: &Upstream,
    server: SocketAddr,
    request: &Message,
) -> io::Result<Response> {
    let Namespace { netns, query_sockets, .. } = &*upstream.namespace;
    let socket = query_sockets.take(netns, server)?;
    // A new socket has room, though tokio may not have noticed yet.
    rustix::net::send(&socket, &request.to_vec().map_err(io::Error::other)?, SendFlags::empty())?;
    loop {
        let mut bytes = Vec::with_capacity(MAX_DATAGRAM);
        socket.recv_buf(&mut bytes).await?;
        if let Some(response) = response_to(request, &bytes) {
            query_sockets.put_back(socket, server);
            return Ok(response);
        }
    }
}

async fn over_tcp(
    upstream: &Upstream,
    server: SocketAddr,
    request: &Message,
) -> io::Result<Response> {
    let socket = upstream.namespace.netns.socket(server, SocketType::STREAM)?;
    let mut stream = TcpSocket::from_std_stream(socket.into()).connect(server).await?;
    stream.write_all(&message::frame(&request.to_vec().map_err(io::Error::other)?)).await?;
    let bytes = message::read_frame(&mut stream, u16::MAX.into()).await?;
    response_to(request, &bytes).ok_or_else(|| io::Error::other("a malformed answer"))
}

fn response_to(request: &Message, bytes: &[u8]) -> Option<Response> {
    const TRUNCATED: u8 = 0x02;
    let response = Message::from_vec(bytes).ok().or_else(|| {
        // A server may cut a message in the middle of a record. It will be asked again over TCP.
        let [high, low, flags] = *bytes.first_chunk()?;
        let mut cut = Message::response(u16::from_be_bytes([high, low]), OpCode::Query);
        cut.metadata.truncation = true;
        (flags & TRUNCATED != 0).then_some(cut)
    })?;
    let gives_answer = !response.metadata.truncation
        && matches!(
            response.metadata.response_code,
            ResponseCode::NoError | ResponseCode::NXDomain
        );
    let matches = response.metadata.id == request.metadata.id
        && response.metadata.message_type == MessageType::Response
        && (response.queries == request.queries || !gives_answer);
    matches.then(|| Response { message: response, bytes: bytes.into() })
}
