//! A connection to a sandbox's init. The init lives among hostile processes, so whatever it sends
//! is bounded and checked, and its text stays text.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use agentbox_api::log::printable;
use agentbox_init::{Event, Failure, receive_event, send_request};
use rustix::io::ioctl_fionbio;
use serde::Serialize;
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::timeout,
};

use crate::error::{Error, Result};

/// Longer than the init itself waits for the daemon, so that its error, which says more, is first.
const TIMEOUT: Duration = Duration::from_secs(75);
const SILENT: Error = Error::Protocol("does not answer");
pub const UNEXPECTED: Error = Error::Protocol("gave an answer that makes no sense");

#[derive(Debug)]
pub struct Connection(AsyncFd<OwnedFd>);

impl Connection {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&socket, true)?;
        crate::sys::register(socket).map(Self)
    }

    /// A connection, and the end of it that is for the init.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = agentbox_init::pair()?;
        Ok((Self::new(ours)?, theirs))
    }

    /// Takes the descriptors, so that ours are closed once the init has its copies.
    pub async fn send(&self, request: &impl Serialize, descriptors: Vec<OwnedFd>) -> Result<()> {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let send = |socket: &OwnedFd| send_request(socket, request, &descriptors);
        let sent = match send(self.0.get_ref()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let sending = self.0.async_io(Interest::WRITABLE, send);
                timeout(TIMEOUT, sending).await.map_err(|_| SILENT)?
            }
            sent => sent,
        };
        sent.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Error::Ended,
            _ => error.into(),
        })
    }

    /// Waits for the next event, however long that takes.
    pub async fn receive(&self) -> Result<(Event, Option<OwnedFd>)> {
        let received = self.0.async_io(Interest::READABLE, |socket| receive_event(socket)).await;
        received.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::Ended,
            ErrorKind::InvalidData => UNEXPECTED,
            _ => error.into(),
        })
    }

    /// Waits for the answer to a start.
    pub async fn answer(&self, program: &OsStr) -> Result<(Event, Option<OwnedFd>)> {
        match timeout(TIMEOUT, self.receive()).await.map_err(|_| SILENT)?? {
            (Event::Failed(failure), _) => Err(explain(failure, program)),
            (Event::Exited { .. }, _) => Err(Error::Ended),
            answer => Ok(answer),
        }
    }

    /// Sends a request if there is room, for a caller that cannot wait.
    pub fn send_now(&self, request: &impl Serialize) {
        let _ = send_request(self.0.get_ref(), request, &[]);
    }
}

pub fn explain(failure: Failure, program: &OsStr) -> Error {
    let cause = io::Error::from_raw_os_error;
    match failure {
        Failure::Namespaces(errno) => Error::Namespaces(cause(errno).into()),
        Failure::Setup(text) => Error::Setup(printable(&text).into()),
        Failure::Folder(errno) => {
            Error::Setup(format!("cannot enter the command's folder: {}", cause(errno)))
        }
        Failure::Program(libc::EAGAIN) => Error::Setup(
            "cannot start the command: the sandbox is at its limit of processes".into(),
        ),
        Failure::Program(errno) => {
            Error::Program { program: program.into(), cause: cause(errno).into() }
        }
        Failure::Lost => Error::Cluster("lost the connection to the command in the pod".into()),
        Failure::UnknownRequest => {
            Error::Protocol("is from an older release, which cannot do that")
        }
    }
}

#[cfg(test)]
mod tests {
    use agentbox_init::send_event;
    use rustix::net::{SendFlags, send};

    use super::*;

    #[tokio::test]
    async fn whatever_the_init_says_is_an_error_in_plain_text() {
        let (connection, init) = Connection::pair().unwrap();
        let answer = async || connection.answer("sh".as_ref()).await.unwrap_err();
        send_event(&init, &Event::Failed(Failure::Setup("\x1b[2J".into())), None).unwrap();
        assert_eq!(answer().await.to_string(), r"\u001b[2J");
        send_event(&init, &Event::Failed(Failure::Program(i32::MIN)), None).unwrap();
        assert!(answer().await.to_string().starts_with("cannot run"));
        send(&init, &[0xff; 100], SendFlags::empty()).unwrap();
        assert!(matches!(answer().await, Error::Protocol(_)));
        drop(init);
        assert!(matches!(answer().await, Error::Ended));
    }
}
