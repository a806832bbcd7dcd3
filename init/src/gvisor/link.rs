//! The connection to the daemon, which is made anew when the daemon restarts.

use std::{
    io::ErrorKind,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use agentbox_init::{
    link::{Answer, Order, Token},
    receive_message, send_message,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    io::ioctl_fionbio,
    net::sockopt::socket_acceptconn,
    rand::{GetRandomFlags, getrandom},
};

use crate::gate;

const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// The init serves nobody while it waits at the gate.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Link {
    socket: Option<OwnedFd>,
    token: Token,
    last_try: Instant,
}

impl Link {
    pub fn open() -> Result<Self, String> {
        let mut token = Token::default();
        getrandom(&mut token, GetRandomFlags::empty()).map_err(|error| error.to_string())?;
        Ok(Self { socket: Some(connect(&token, gate::TIMEOUT)?), token, last_try: Instant::now() })
    }

    pub fn awaited(&self) -> Option<PollFd<'_>> {
        self.socket.as_ref().map(|socket| PollFd::new(socket, PollFlags::IN))
    }

    pub fn timeout(&self) -> Option<&'static Timespec> {
        self.socket.is_none().then_some(&RETRY)
    }

    /// The next order, with its number and its descriptor, if one is waiting.
    pub fn next(&mut self) -> Option<(u32, Order, Option<OwnedFd>)> {
        if self.socket.is_none() && self.last_try.elapsed().as_nanos() >= RETRY.tv_nsec as u128 {
            (self.socket, self.last_try) = (connect(&self.token, PATIENCE).ok(), Instant::now());
        }
        match receive_message(self.socket.as_ref()?) {
            Ok(((number, order), descriptor)) => return Some((number, order, descriptor)),
            // A newer daemon may have orders that we do not know.
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidData) => {}
            Err(_) => self.socket = None,
        }
        None
    }

    pub fn answer(&self, number: u32, answer: Answer) {
        let _ = self.socket.as_ref().map(|socket| send_message(socket, &(number, answer), None));
    }
}

fn connect(token: &Token, timeout: Duration) -> Result<OwnedFd, String> {
    // On the host's kernel the daemon gives a listener.
    let link = gate::pass_with(token, timeout)?.filter(|it| socket_acceptconn(it) != Ok(true));
    link.filter(|it| ioctl_fionbio(it, true).is_ok()).ok_or_else(|| {
        "the engine's runtime agentbox-runsc did not start it under gVisor; in Docker's daemon.json \
         its runtimeArgs must be oci-runtime, --runsc, runsc and --"
            .into()
    })
}
