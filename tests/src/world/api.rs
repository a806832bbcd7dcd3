//! An HTTPS server that keeps its connections open, records each request, and answers as a test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::users::ROOT;

/// The port, since the lab's web server has 443.
pub const PORT: u16 = 8443;

/// The method of a call that is a WebSocket's message. It has the headers of the handshake, and each
/// line of the answer goes back as a message.
pub const MESSAGE: &str = "MESSAGE";

/// One request.
#[derive(Clone, Debug)]
pub struct Call {
    /// The number of its connection.
    pub connection: usize,
    /// Such as `GET`, or [`MESSAGE`].
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    /// Without its chunks' framing.
    pub body: Arc<Vec<u8>>,
}

impl Call {
    /// All values of a header, joined by commas.
    pub fn header(&self, name: &str) -> String {
        let values = self.headers.iter().filter(|(known, _)| known == name);
        Vec::from_iter(values.map(|(_, value)| &**value)).join(",")
    }
}

pub(super) type Answer = dyn Fn(&Call, &mut dyn Write) -> io::Result<()> + Send + Sync;

/// The server's record.
#[derive(Clone, Default)]
pub struct Api(Arc<Mutex<Vec<Call>>>);

impl Api {
    /// Listens on [`PORT`] of all the servers' addresses. An error from `answer` hangs up.
    pub fn start(
        answer: impl Fn(&Call, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = super::enter(|| TcpListener::bind((IpAddr::from([0; 16]), PORT)));
        Self::listen(listener, super::web::tls_settings(), Arc::new(answer))
    }

    /// Stands in for `name`, for a client whose upstream cannot be changed. The lab host finds that name
    /// on its own loopback, and trusts a new certificate for it.
    #[track_caller]
    pub fn start_as(
        name: &str,
        answer: impl Fn(&Call, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (address, stem) = ("127.0.0.2", format!("/root/{name}"));
        ROOT.sh(format!(
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
             -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE \
             -keyout {stem}.key -out {stem}.pem && \
             cat {stem}.pem >> /etc/ssl/certs/ca-certificates.crt && echo {address} {name} >> /etc/hosts"
        ))
        .ok();
        let tls = super::web::tls_settings_from(&stem);
        Self::listen(TcpListener::bind((address, 443)), tls, Arc::new(answer))
    }

    fn listen(
        listener: io::Result<TcpListener>,
        tls: Arc<ServerConfig>,
        answer: Arc<Answer>,
    ) -> Self {
        let (api, listener) = (Self::default(), listener.expect("the port is free"));
        let record = api.clone();
        thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let (record, tls, answer) = (record.clone(), tls.clone(), answer.clone());
                thread::spawn(move || record.serve(number, stream, tls, &*answer));
            }
        });
        api
    }

    /// The requests so far.
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().clone()
    }

    fn serve(
        &self,
        connection: usize,
        stream: TcpStream,
        tls: Arc<ServerConfig>,
        answer: &Answer,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let session = ServerConnection::new(tls).map_err(io::Error::other)?;
        self.serve_requests(connection, StreamOwned::new(session, stream), answer)
    }

    pub(super) fn serve_requests(
        &self,
        connection: usize,
        stream: impl Read + Write,
        answer: &Answer,
    ) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let call = read_call(connection, &mut stream)?;
            self.0.lock().unwrap().push(call.clone());
            let knows_version = matches!(&*call.header("sec-websocket-version"), "" | "13");
            if call.header("upgrade") == "websocket" && knows_version {
                return self.serve_websocket(&call, stream.into_inner(), answer);
            }
            answer(&call, stream.get_mut())?;
            stream.get_mut().flush()?;
            if call.header("connection") == "close" {
                return Ok(());
            }
        }
    }

    fn serve_websocket(
        &self,
        handshake: &Call,
        mut stream: impl Read + Write,
        answer: &Answer,
    ) -> io::Result<()> {
        let accept = derive_accept_key(handshake.header("sec-websocket-key").as_bytes());
        let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
        write!(stream, "{head}\r\nSec-WebSocket-Accept: {accept}\r\n\r\n")?;
        let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
        loop {
            let Message::Text(text) = socket.read().map_err(io::Error::other)? else { continue };
            let body = Arc::new(text.as_bytes().to_vec());
            let (call, mut lines) =
                (Call { method: MESSAGE.into(), body, ..handshake.clone() }, Vec::new());
            self.0.lock().unwrap().push(call.clone());
            answer(&call, &mut lines)?;
            for line in lines.lines() {
                socket.send(Message::text(line?)).map_err(io::Error::other)?;
            }
        }
    }
}

/// Writes a whole answer. `head` is the status, and any headers on further lines.
pub fn reply(stream: &mut dyn Write, head: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
    let (head, body) = (Vec::from_iter(head.lines()).join("\r\n"), body.as_ref());
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat())
}

fn read_call(connection: usize, stream: &mut BufReader<impl Read + Write>) -> io::Result<Call> {
    let first = line(stream)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let mut call = Call { connection, method, target, headers: Vec::new(), body: Arc::default() };
    while let Some((name, value)) = line(stream)?.split_once(':') {
        call.headers.push((name.to_lowercase(), value.trim().to_owned()));
    }
    if call.header("expect") == "100-continue" {
        stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let (mut body, mut more) = (Vec::new(), call.header("transfer-encoding") == "chunked");
    stream.take(call.header("content-length").parse().unwrap_or(0)).read_to_end(&mut body)?;
    while more {
        let size = u64::from_str_radix(&line(stream)?, 16).map_err(io::Error::other)?;
        more = stream.take(size).read_to_end(&mut body)? > 0;
        line(stream)?;
    }
    Ok(Call { body: body.into(), ..call })
}

fn line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}
