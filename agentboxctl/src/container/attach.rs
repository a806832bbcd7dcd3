//! Joins our standard streams to a container's.
//!
//! This speaks to the engine directly because bollard guesses at the framing from the bytes, and
//! so corrupts a terminal's output when a piece of it starts with 0, 1 or 2.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{fd::BorrowedFd, unix::net::UnixStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::stdio::{stderr, stdin, stdout};
use tokio::{sync::Notify, task::spawn_blocking};

use crate::pump;

/// The engine's own, Ctrl-P Ctrl-Q, would hold back every Ctrl-P. It cannot be turned off.
const DETACH_KEYS: &str = "ctrl-%5E,ctrl-%5C,ctrl-%5E,ctrl-%40,ctrl-%5E";
const REATTACH_INTERVAL: Duration = Duration::from_millis(20);

/// Carries the streams, through restarts of the container.
pub struct Attachment(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Held while a connection that has carried output may bring more.
    draining: Mutex<()>,
    reader_gone: Notify,
}

impl Attachment {
    /// Attaches to a container that has not started, so that no output is missed.
    pub async fn open(socket: &str, container: &str, tty: bool) -> Result<Self> {
        let (socket, container) = (socket.to_owned(), container.to_owned());
        let shared = Arc::new(Shared::default());
        let attachment = Self(shared.clone());
        let (opened, result) = tokio::sync::oneshot::channel();
        thread::spawn(move || {
            let draining = shared.draining.lock();
            match connect(&socket, &container) {
                Ok(connection) => {
                    let _ = opened.send(Ok(()));
                    shared.drain(connection, tty);
                }
                Err(error) => return drop(opened.send(Err(error))),
            }
            drop(draining);
            // A restart looks like the end until the container fails to be removed.
            while Arc::strong_count(&shared) > 1 {
                if let Ok(mut connection) = connect(&socket, &container)
                    && connection.fill_buf().is_ok_and(|output| !output.is_empty())
                {
                    let _draining = shared.draining.lock();
                    shared.drain(connection, tty);
                } else {
                    thread::sleep(REATTACH_INTERVAL);
                }
            }
        });
        result.await?.context("cannot attach to the container")?;
        Ok(attachment)
    }

    /// Resolves when output could not be written, which a local process would learn by SIGPIPE.
    pub async fn reader_gone(&self) {
        self.0.reader_gone.notified().await;
    }

    /// Waits until the last of the output has been passed on.
    pub async fn finish(self) {
        let _ = spawn_blocking(move || drop(self.0.draining.lock())).await;
    }
}

impl Shared {
    fn drain(&self, mut connection: BufReader<UnixStream>, tty: bool) {
        let _ = split_output(&mut connection, tty, |stream, bytes| {
            if pump::write_all(stream, bytes).is_err() {
                self.reader_gone.notify_one();
            }
        });
    }
}

/// Opens a connection and starts feeding it our stdin, which ends when the engine closes it.
fn connect(socket: &str, container: &str) -> Result<BufReader<UnixStream>> {
    let mut input = UnixStream::connect(socket)?;
    let request = format!(
        "POST /containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1\
         &detachKeys={DETACH_KEYS} HTTP/1.1\r\n\
         Host: engine\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n"
    );
    input.write_all(request.as_bytes())?;
    let mut output = BufReader::with_capacity(pump::CHUNK, input.try_clone()?);
    read_response(&mut output)?;
    thread::spawn(move || {
        let _ = pump::copy(stdin(), &input);
        input.shutdown(Shutdown::Write)
    });
    Ok(output)
}

fn read_response(connection: &mut impl BufRead) -> Result<()> {
    let mut lines = connection.lines();
    let status = lines.next().transpose()?.unwrap_or_default();
    ensure!(matches!(status.split(' ').nth(1), Some("101" | "200")), "the engine said {status:?}");
    for line in lines {
        if line?.is_empty() {
            return Ok(());
        }
    }
    bail!("the engine closed the connection")
}

/// A terminal's output comes as it is. Otherwise each piece follows eight bytes: its stream's
/// number, three zeroes and its length.
fn split_output(
    connection: &mut impl BufRead,
    tty: bool,
    mut write: impl FnMut(BorrowedFd<'static>, &[u8]),
) -> io::Result<()> {
    loop {
        let (stream, length) = if tty {
            (stdout(), u64::MAX)
        } else {
            let mut header = [0; 8];
            connection.read_exact(&mut header)?;
            let [number, _, _, _, length @ ..] = header;
            (if number == 1 { stdout() } else { stderr() }, u32::from_be_bytes(length).into())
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
    use std::os::fd::AsRawFd;

    use super::*;

    fn streams(response: &[u8], tty: bool) -> [Vec<u8>; 3] {
        let mut connection = BufReader::with_capacity(3, response);
        read_response(&mut connection).unwrap();
        let mut streams = [vec![], vec![], vec![]];
        let _ = split_output(&mut connection, tty, |stream, bytes| {
            streams[stream.as_raw_fd() as usize].extend(bytes);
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
    fn a_refusal_is_an_error() {
        assert!(read_response(&mut &b"HTTP/1.1 404 Not Found\r\n\r\n"[..]).is_err());
    }
}
