//! Asking the real resolver, in a query built afresh: only the name and the type are the sandbox's.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, UdpSocket},
    time::{sleep, timeout},
};

use super::message;
use crate::sandbox::Resolver;

/// How long a server has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(700);
/// Less than the five seconds after which clients stop listening for the bad news.
const PATIENCE: Duration = Duration::from_millis(3500);
const ROUNDS: usize = 2;
const MAX_DATAGRAM: usize = 4096;

/// The error says what went wrong, for the sandbox to read.
pub async fn ask(resolver: &Resolver, query: &Query) -> Result<Message, String> {
    let query = Query::query(query.name.to_lowercase(), query.query_type);
    let servers = &resolver.conf.servers;
    let mut untried = servers.iter().cycle().take(ROUNDS * servers.len());
    let mut failure = "the resolver did not answer".to_owned();
    let mut attempts = FuturesUnordered::new();
    let first_answer = async {
        loop {
            attempts.extend(untried.next().map(|&server| exchange(resolver, server, &query)));
            tokio::select! {
                attempt = attempts.next() => match attempt? {
                    Ok(response) => return Some(response),
                    Err(error) => failure = format!("the resolver failed ({error})"),
                },
                () = sleep(HEAD_START) => {}
            }
        }
    };
    timeout(PATIENCE, first_answer).await.ok().flatten().ok_or(failure)
}

async fn exchange(resolver: &Resolver, server: SocketAddr, query: &Query) -> io::Result<Message> {
    let mut request = Message::new(rand::random(), MessageType::Query, OpCode::Query);
    request.metadata.recursion_desired = true;
    request.add_query(query.clone()).set_edns(message::edns());
    let mut response = over_udp(resolver, server, &request).await?;
    if response.metadata.response_code == ResponseCode::FormErr {
        // Some home routers still know no EDNS.
        request.edns = None;
        response = over_udp(resolver, server, &request).await?;
    }
    if response.metadata.truncation {
        response = over_tcp(resolver, server, &request).await?;
    }
    match response.metadata.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(response),
        code => Err(io::Error::other(code.to_string())),
    }
}

/// A socket for each query, so that a forger must guess the port as well as the id.
async fn over_udp(
    resolver: &Resolver,
    server: SocketAddr,
    request: &Message,
) -> io::Result<Message> {
    let socket = std::net::UdpSocket::from(socket(resolver, server, SocketType::DGRAM)?);
    socket.connect(server)?;
    socket.send(&request.to_vec().map_err(io::Error::other)?)?;
    let socket = UdpSocket::from_std(socket)?;
    loop {
        let mut bytes = Vec::with_capacity(MAX_DATAGRAM);
        socket.recv_buf(&mut bytes).await?;
        if let Some(response) = response_to(request, &bytes) {
            return Ok(response);
        }
    }
}

async fn over_tcp(
    resolver: &Resolver,
    server: SocketAddr,
    request: &Message,
) -> io::Result<Message> {
    let socket = TcpSocket::from_std_stream(socket(resolver, server, SocketType::STREAM)?.into());
    let mut stream = socket.connect(server).await?;
    stream.write_all(&message::frame(&request.to_vec().map_err(io::Error::other)?)).await?;
    let bytes = message::read_frame(&mut stream, u16::MAX.into()).await?;
    response_to(request, &bytes).ok_or_else(|| io::Error::other("a malformed answer"))
}

fn socket(
    resolver: &Resolver,
    server: SocketAddr,
    kind: SocketType,
) -> io::Result<std::os::fd::OwnedFd> {
    let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = || {
        Ok(rustix::net::socket_with(
            family,
            kind,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?)
    };
    match &resolver.inside {
        Some(namespace) => namespace.netns.enter(open),
        None => open(),
    }
}

fn response_to(request: &Message, bytes: &[u8]) -> Option<Message> {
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
    matches.then_some(response)
}
