//! The terminals of added commands. Each master is joined to a socket of the client's.

use std::os::fd::{OwnedFd, RawFd};

use agentbox_init::{Event, Size, send_event};
use rustix::{event::PollFd, process::Pid, termios::tcsetwinsize};

use super::pump::Pump;
use crate::sys;

const MASTER: usize = 0;
const CLIENT: usize = 1;
/// More than a terminal holds. The rest was written after the command had ended.
const MAX_BACKLOG: usize = 1 << 20;

#[derive(Default)]
pub struct Terminals(Vec<Terminal>);

struct Terminal {
    command: Pid,
    pump: Pump,
    /// Its connection and its last event, which must come after its output.
    farewell: Option<(OwnedFd, Event)>,
    backlog: usize,
}

impl Terminals {
    pub fn add(&mut self, command: Pid, master: OwnedFd, client: OwnedFd) {
        let terminal = |pump| Terminal { command, pump, farewell: None, backlog: 0 };
        self.0.extend(Pump::new([master, client]).map(terminal));
    }

    pub fn resize(&self, command: Pid, size: Size) {
        for terminal in self.0.iter().filter(|it| it.command == command) {
            let _ = tcsetwinsize(&terminal.pump.ends[MASTER], size.into());
            // Unlike Linux, gVisor may not send it.
            sys::kill(-command.as_raw_pid(), libc::SIGWINCH);
        }
    }

    /// Sends a command's last event, once its output has been passed on.
    pub fn end(&mut self, command: Pid, connection: OwnedFd, event: Event) {
        match self.0.iter_mut().find(|it| it.command == command && it.farewell.is_none()) {
            Some(terminal) => terminal.farewell = Some((connection, event)),
            None => drop(send_event(connection, &event, None)),
        }
        self.serve(&[]);
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().flat_map(|terminal| terminal.pump.awaited())
    }

    pub fn serve(&mut self, ready: &[RawFd]) {
        for terminal in self.0.extract_if(.., |it| !it.goes_on(ready)) {
            match terminal.farewell {
                Some((connection, event)) => drop(send_event(connection, &event, None)),
                None if terminal.pump.has_ended[CLIENT] => {
                    sys::kill(-terminal.command.as_raw_pid(), libc::SIGHUP);
                }
                None => {}
            }
        }
    }
}

impl Terminal {
    fn goes_on(&mut self, ready: &[RawFd]) -> bool {
        let pump = &mut self.pump;
        if self.farewell.is_none() && !pump.is_among(ready) {
            return true;
        }
        if pump.step(CLIENT).is_err() || pump.has_ended[CLIENT] {
            pump.has_ended[CLIENT] = true;
            return false;
        }
        if self.farewell.is_none() {
            return pump.step(MASTER).is_ok();
        }
        while self.backlog < MAX_BACKLOG {
            match pump.step(MASTER) {
                Ok(0) => return pump.is_blocked(MASTER),
                Ok(length) => self.backlog += length,
                Err(_) => break,
            }
        }
        false
    }
}
