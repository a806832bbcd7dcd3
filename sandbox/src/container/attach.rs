//! Joins the caller's streams to those of a command that the engine runs.
//!
//! This speaks to the engine directly because bollard guesses at the framing from the bytes, and
//! so corrupts a terminal's output when a piece of it starts with 0, 1 or 2.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
};

use agentbox_api::log::printable;
use agentbox_engine::Limit;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
};

use crate::{
    engine::Engine,
    pump::{self, Pumps},
    streams::END_OF_INPUT,
};

const MAX_REFUSAL_BYTES: u64 = 4096;

/// The engine's own, Ctrl-P Ctrl-Q, would hold back every Ctrl-P. It cannot be turned off.
pub const DETACH_KEYS: &str = "ctrl-^,ctrl-\\,ctrl-^,ctrl-@,ctrl-^";

/// Carries the streams until the engine closes the connection.
pub struct Attachment {
    reader_gone: Arc<Notify>,
    /// Its receiver is dropped after the last of the output.
    output: watch::Sender<()>,
    _input: Pumps,
}

impl Attachment {
    /// No output is missed if the container has not started yet.
    pub async fn open(
        engine: &Engine,
        name: &str,
        streams: &[OwnedFd; 3],
        tty: bool,
    ) -> Result<Self> {
        let keys: String = DETACH_KEYS.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let query = format!("stream=1&stdin=1&stdout=1&stderr=1&detachKeys={keys}");
        Self::upgrade(
            engine,
            &format!("/containers/{name}/attach?{query}"),
            String::new(),
            streams,
            tty,
        )
        .await
    }

    /// Starts a command that the engine has been asked to add.
    pub async fn start_exec(
        engine: &Engine,
        id: &str,
        streams: &[OwnedFd; 3],
        tty: bool,
    ) -> Result<Self> {
        let body = json!({"Detach": false, "Tty": tty}).to_string();
        Self::upgrade(engine, &format!("/exec/{id}/start"), body, streams, tty).await
    }

    async fn upgrade(
        engine: &Engine,
        path: &str,
        body: String,
        streams: &[OwnedFd; 3],
        tty: bool,
    ) -> Result<Self> {
        let (socket, path) = (engine.socket().to_owned(), engine.client.versioned(path));
        let connecting = async { spawn_blocking(move || connect(&socket, &path, &body)).await? };
        let connection = async { engine.client.bounded(Limit::Change, connecting).await? };
        let mut connection = connection.await.context("cannot attach to the container")?;

        let (input, [stdin, stdout, stderr]) = (Pumps::default(), streams);
        input.input(
            stdin.try_clone()?,
            connection.get_ref().try_clone()?.into(),
            move |socket| {
                let _ = match tty {
                    // Docker would take the end of a terminal's input for a detach, and drop the output.
                    true => pump::write_all(socket, END_OF_INPUT),
                    false => UnixStream::from(socket).shutdown(Shutdown::Write),
                };
            },
        )?;
        let (outputs, (output, busy)) =
            ([stdout.try_clone()?, stderr.try_clone()?], watch::channel(()));
        let reader_gone = Arc::new(Notify::new());
        let attachment = Self { reader_gone: reader_gone.clone(), output, _input: input };
        pump::spawn(move || {
            let _ = split_output(&mut connection, tty, |stream, bytes| {
                if pump::write_all(&outputs[stream], bytes).is_err() {
                    reader_gone.notify_one();
                }
            });
            let _ = connection.get_ref().shutdown(Shutdown::Both);
            drop((outputs, busy));
        })?;
        Ok(attachment)
    }

    /// Resolves when output could not be written, which a local process would learn by SIGPIPE.
    pub async fn reader_gone(&self) {
        self.reader_gone.notified().await;
    }

    /// Resolves once the last of the output has been passed on.
    pub async fn drained(&self, engine: &Engine) -> Result<()> {
        let closed = engine.client.bounded(Limit::WhileAlive, self.output.closed());
        closed.await.context("lost the engine before the end of the output")
    }
}

fn connect(socket: &str, path: &str, body: &str) -> Result<BufReader<UnixStream>> {
    let mut connection = UnixStream::connect(socket)?;
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: engine\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    connection.write_all(request.as_bytes())?;
    let mut connection = BufReader::with_capacity(pump::CHUNK, connection);
    read_response(&mut connection)?;
    Ok(connection)
}

fn read_response(connection: &mut impl BufRead) -> Result<()> {
    let lines = connection.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<_> = lines.collect::<io::Result<_>>()?;
    let status = head.first().context("the engine closed the connection")?;
    if matches!(status.split(' ').nth(1), Some("101" | "200")) {
        return Ok(());
    }
    // Podman sets the container up at this call, so the body may say why it cannot start.
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    let length = head.iter().find_map(length).unwrap_or(0).min(MAX_REFUSAL_BYTES);
    let body = io::read_to_string(connection.take(length)).unwrap_or_default();
    let document: Value = serde_json::from_str(&body).unwrap_or_default();
    let reason = document["message"].as_str().unwrap_or(&body).trim();
    bail!("the engine said {status:?} {}", printable(reason))
}

/// A terminal's output comes as it is. Otherwise each piece follows eight bytes: its stream's
/// number, three zeroes and its length. `write` gets 0 for stdout and 1 for stderr.
fn split_output(
    connection: &mut impl BufRead,
    tty: bool,
    mut write: impl FnMut(usize, &[u8]),
) -> io::Result<()> {
    loop {
        let (stream, length) = if tty {
            (0, u64::MAX)
        } else {
            let mut header = [0; 8];
            connection.read_exact(&mut header)?;
            let [number, _, _, _, length @ ..] = header;
            (usize::from(number != 1), u32::from_be_bytes(length).into())
        };
        let mut piece = connection.take(length);
        while piece.limit() > 0 {
            let length = match piece.fill_buf() {
                Ok([]) => return Ok(()),
                Ok(bytes) => {
                    write(stream, bytes);
                    bytes.len()
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => return Err(error),
            };
            piece.consume(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams(response: &[u8], tty: bool) -> [Vec<u8>; 3] {
        let mut connection = BufReader::with_capacity(3, response);
        read_response(&mut connection).unwrap();
        let mut streams = [vec![], vec![], vec![]];
        let _ = split_output(&mut connection, tty, |stream, bytes| {
            streams[stream + 1].extend(bytes);
        });
        streams
    }

    #[test]
    fn framed_output_goes_to_its_stream_byte_for_byte() {
        let response = b"HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\n\
            \x01\0\0\0\0\0\0\x04\0\xff\r\n\x02\0\0\0\0\0\0\x01e\x01\0\0\0\0\0\0\x01o";
        assert_eq!(streams(response, false), [&b""[..], b"\0\xff\r\no", b"e"]);
    }

    #[test]
    fn a_terminals_output_is_never_taken_for_a_frame() {
        assert_eq!(streams(b"HTTP/1.1 101 UPGRADED\r\n\r\n\x01\0ab", true)[1], b"\x01\0ab");
    }

    #[test]
    fn a_refusal_is_an_error_with_the_engines_reason() {
        let refusal =
            b"HTTP/1.1 409 Conflict\r\nContent-Length: 21\r\n\r\n{\"message\":\"no init\"}";
        assert!(read_response(&mut &refusal[..]).unwrap_err().to_string().ends_with("no init"));
        assert!(read_response(&mut &b"HTTP/1.1 404 Not Found\r\n\r\n"[..]).is_err());
    }
}
