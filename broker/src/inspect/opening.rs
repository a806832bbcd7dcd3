//! Finds the name that a connection asks for in its first bytes.

use std::{io, net::IpAddr};

use agentbox_policies::DomainName;
use hyper::http::uri::Authority;
use rustls::server::Acceptor;
use tokio::{io::AsyncReadExt, net::TcpStream};

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Debug, PartialEq)]
pub enum Opening {
    Tls(DomainName),
    Http(DomainName),
    /// Another protocol, or one of those without a name.
    Nameless,
}

impl Opening {
    /// Adds what it reads to `bytes`. As in the hooks, each web port takes only its own protocol.
    pub async fn read(stream: &mut TcpStream, port: u16, bytes: &mut Vec<u8>) -> io::Result<Self> {
        let mut hello = Acceptor::default();
        while bytes.len() < MAX_BYTES {
            let known = bytes.len();
            bytes.reserve(4096);
            if stream.read_buf(bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let found = match (bytes[0], port) {
                (TLS_HANDSHAKE, HTTP_PORT) => Some(Self::Nameless),
                (TLS_HANDSHAKE, _) => from_tls(&mut hello, &bytes[known..]),
                (_, HTTPS_PORT) => Some(Self::Nameless),
                _ => from_http(bytes),
            };
            if let Some(opening) = found {
                return Ok(opening);
            }
        }
        Ok(Self::Nameless)
    }

    pub fn name(&self) -> Option<&DomainName> {
        match self {
            Self::Tls(name) | Self::Http(name) => Some(name),
            Self::Nameless => None,
        }
    }
}

/// `None` until the hello is complete.
fn from_tls(hello: &mut Acceptor, mut more: &[u8]) -> Option<Opening> {
    while !more.is_empty() {
        let accepted = hello.read_tls(&mut more).ok().and_then(|_| hello.accept().ok());
        let Some(accepted) = accepted else { return Some(Opening::Nameless) };
        if let Some(whole) = accepted {
            let name = whole.client_hello().server_name().and_then(host_name);
            return Some(name.map_or(Opening::Nameless, Opening::Tls));
        }
    }
    None
}

/// `None` until the head is complete.
fn from_http(bytes: &[u8]) -> Option<Opening> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let host = match request.parse(bytes) {
        Ok(httparse::Status::Partial) => return None,
        Ok(_) => request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("host")),
        Err(_) => None,
    };
    let name = host.and_then(|it| host_name(Authority::try_from(it.value).ok()?.host()));
    Some(name.map_or(Opening::Nameless, Opening::Http))
}

/// `None` for an address, and for what no rule could name.
pub fn host_name(text: &str) -> Option<DomainName> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    text.parse().ok().filter(|_| is_plain && text.parse::<IpAddr>().is_err())
}
