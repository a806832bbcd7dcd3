//! A blocking gRPC client, for the few calls that Rust tests and the benchmark make. The messages are
//! the lab's own, so that a renumbered field fails a test.

use std::net::{SocketAddr, TcpStream};
use std::{future, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use prost::Message;
use prost::bytes::{Buf, Bytes, BytesMut};
use rustix::process::Uid;
use tokio::runtime::{Builder, Runtime};

use crate::users::User;
use crate::wait::PATIENCE;

const SANDBOXES: &str = "sandbox.v1.SandboxService";
const SESSIONS: &str = "agentbox.v1.SessionService";
const WINDOW: u32 = 1 << 20;

/// A call's status, other than OK.
#[derive(Debug, PartialEq, Eq)]
pub struct Status {
    /// Such as [`NOT_FOUND`].
    pub code: u8,
    /// Percent-encoded.
    pub message: String,
}

/// gRPC's status of that name.
pub const NOT_FOUND: u8 = 5;
/// gRPC's status of that name.
pub const PERMISSION_DENIED: u8 = 7;
/// gRPC's status of that name.
pub const UNAUTHENTICATED: u8 = 16;

impl Status {
    /// The code that a call failed with, or 0 if it succeeded.
    #[track_caller]
    pub fn of<T>(result: Result<T>) -> u8 {
        result.map_or_else(|error| error.downcast::<Self>().expect("a status came").code, |_| 0)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "gRPC status {}: {}", self.code, self.message)
    }
}

impl std::error::Error for Status {}

/// How a command ended.
#[derive(Message)]
pub struct Exit {
    /// Negative if it was killed or did not start.
    #[prost(int32, tag = "1")]
    pub code: i32,
    /// Its standard output.
    #[prost(string, tag = "2")]
    pub stdout: String,
    /// Its standard error, or why it did not start.
    #[prost(string, tag = "3")]
    pub stderr: String,
}

/// Any message whose first three fields are strings or messages. An empty one is left out.
#[derive(Message)]
struct Fields {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    first: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    second: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    third: Bytes,
}

/// Part of a session's description.
#[derive(Message)]
struct Session {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "7")]
    hosts: Vec<String>,
}

/// The answer to a call that reports its failure in a field.
#[derive(Message)]
struct Success {
    #[prost(bool, tag = "1")]
    success: bool,
    #[prost(string, tag = "2")]
    detail: String,
}

/// The last request of an upload.
#[derive(Message)]
struct End {
    #[prost(bool, tag = "3")]
    end: bool,
}

/// One HTTP/2 connection.
pub struct Grpc {
    runtime: Runtime,
    sender: SendRequest<Bytes>,
    address: SocketAddr,
    headers: Vec<(String, String)>,
}

impl Grpc {
    /// Connects from a socket that belongs to `user`.
    #[track_caller]
    pub fn connect(user: User, address: SocketAddr) -> Self {
        let dial = move || {
            rustix::thread::set_thread_uid(Uid::from_raw(user.id))?;
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true).and(stream.set_nonblocking(true)).map(|()| stream)
        };
        let stream = thread::spawn(dial).join().unwrap().expect("the service listens");
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime starts");
        let handshake = async {
            let mut builder = h2::client::Builder::new();
            builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
            anyhow::Ok(builder.handshake(tokio::net::TcpStream::from_std(stream)?).await?)
        };
        let (sender, connection) = runtime.block_on(handshake).expect("the service speaks HTTP/2");
        runtime.spawn(connection);
        Self { runtime, sender, address, headers: Vec::new() }
    }

    /// Sends this header with every call.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Makes a session with no network. An empty `tenant` is none.
    pub fn create(&self, session: &str, tenant: &str) -> Result<()> {
        self.create_with(session, tenant, "localhost")
    }

    /// Makes a session that may reach one host.
    pub fn create_with(&self, session: &str, tenant: &str, host: &str) -> Result<()> {
        self.unary::<()>("CreateSession", [session, tenant, host])
    }

    /// Whether there was such a session to destroy.
    pub fn destroy(&self, session: &str) -> Result<bool> {
        Ok(self.unary::<Success>("DestroySession", [session, "", ""])?.success)
    }

    /// Succeeds if there is such a session.
    pub fn get(&self, session: &str) -> Result<()> {
        self.unary("GetSession", [session, "", ""])
    }

    /// What a session says that it may reach.
    pub fn hosts(&self, session: &str) -> Result<Vec<String>> {
        let mut answer = self.unary::<Fields>("GetSession", [session, "", ""])?;
        Ok(Session::decode(answer.first.pop().context("the answer has no session")?)?.hosts)
    }

    /// The ids of the caller's sessions, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let sessions = self.unary::<Fields>("ListSessions", [""; 3])?.first.into_iter();
        let ids = sessions.map(|session| Ok(Session::decode(session)?.id));
        let mut ids = ids.collect::<Result<Vec<_>>>()?;
        ids.sort();
        Ok(ids)
    }

    /// Runs a shell command to its end.
    pub fn exec(&self, session: &str, command: &str) -> Result<Exit> {
        self.unary("Exec", [session, command, ""])
    }

    /// Runs a shell command that must succeed, and returns its standard output, trimmed.
    pub fn sh(&self, session: &str, command: &str) -> Result<String> {
        let exit = self.exec(session, command)?;
        ensure!(exit.code == 0, "`{command}` failed: {exit:?}");
        Ok(exit.stdout.trim().to_owned())
    }

    /// Replaces a file.
    pub fn write(&self, session: &str, path: &str, content: &str) -> Result<()> {
        let answer: Success = self.unary("WriteFile", [session, path, content])?;
        ensure!(answer.success, "{path} was not written: {}", answer.detail);
        Ok(())
    }

    /// Replaces a file by a stream of pieces.
    pub fn upload(
        &self,
        session: &str,
        path: &str,
        pieces: impl Iterator<Item = Vec<u8>>,
    ) -> Result<()> {
        let data = pieces.map(|piece| Fields { second: piece.into(), ..Fields::default() });
        let requests = iter::once(file(session, path)).chain(data).map(|it| frame(&it));
        self.call(SESSIONS, "Upload", requests.chain([frame(&End { end: true })]), drop)
    }

    /// Reads a file as a stream, and returns its size.
    pub fn download(&self, session: &str, path: &str) -> Result<usize> {
        let mut size = 0;
        self.call(SESSIONS, "Download", [frame(&file(session, path))], |message| {
            size += Fields::decode(message).map_or(0, |it| it.first.iter().map(Bytes::len).sum());
        })?;
        Ok(size)
    }

    /// Calls gRPC's health service.
    pub fn check_health(&self) -> Result<()> {
        self.call("grpc.health.v1.Health", "Check", [frame(&())], drop)
    }

    fn unary<T: Message + Default>(&self, method: &str, request: [&str; 3]) -> Result<T> {
        let mut answer = None;
        self.call(SANDBOXES, method, [frame(&fields(request))], |message| answer = Some(message))?;
        Ok(T::decode(answer.context("the answer has no message")?)?)
    }

    fn call(
        &self,
        service: &str,
        method: &str,
        requests: impl IntoIterator<Item = Bytes>,
        receive: impl FnMut(Bytes),
    ) -> Result<()> {
        let mut head = http::Request::post(format!("http://{}/{service}/{method}", self.address))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        for (name, value) in &self.headers {
            head = head.header(name, value);
        }
        self.runtime.block_on(async {
            let mut sender = self.sender.clone().ready().await?;
            let (response, stream) = sender.send_request(head.body(())?, false)?;
            // A refusal resets the stream, and the response says why.
            let _ = send_all(stream, requests).await;
            let (head, mut body) = tokio::time::timeout(PATIENCE, response).await??.into_parts();
            receive_all(&mut body, receive).await?;
            let trailers = body.trailers().await?.unwrap_or(head.headers);
            let field = |name| trailers.get(name).and_then(|value| value.to_str().ok());
            let code = field("grpc-status").with_context(|| format!("HTTP {}", head.status))?;
            match code.parse()? {
                0 => Ok(()),
                code => bail!(Status { code, message: field("grpc-message").unwrap_or("").into() }),
            }
        })
    }
}

async fn send_all(
    mut stream: SendStream<Bytes>,
    frames: impl IntoIterator<Item = Bytes>,
) -> Result<()> {
    let mut frames = frames.into_iter().peekable();
    while let Some(mut frame) = frames.next() {
        while !frame.is_empty() {
            stream.reserve_capacity(frame.len());
            let room = future::poll_fn(|context| stream.poll_capacity(context)).await;
            let piece = frame.split_to(room.context("the stream is closed")??.min(frame.len()));
            stream.send_data(piece, frame.is_empty() && frames.peek().is_none())?;
        }
    }
    Ok(())
}

async fn receive_all(body: &mut RecvStream, mut receive: impl FnMut(Bytes)) -> Result<()> {
    let mut buffer = BytesMut::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        buffer.extend_from_slice(&data);
        while let Some(end) = buffer.get(1..5).map(|mut length| 5 + length.get_u32() as usize)
            && end <= buffer.len()
        {
            receive(buffer.split_to(end).split_off(5).freeze());
        }
    }
    Ok(())
}

fn frame(message: &impl Message) -> Bytes {
    let mut frame = vec![0];
    frame.extend(u32::try_from(message.encoded_len()).expect("a message is small").to_be_bytes());
    message.encode(&mut frame).expect("a vector grows");
    frame.into()
}

fn fields(texts: [&str; 3]) -> Fields {
    let [first, second, third] = texts.map(|text| Bytes::copy_from_slice(text.as_bytes()));
    Fields { first: vec![first], second, third }
}

/// The first request of an upload or a download.
fn file(session: &str, path: &str) -> Fields {
    Fields { first: vec![fields([session, path, ""]).encode_to_vec().into()], ..Fields::default() }
}
