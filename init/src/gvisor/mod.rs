//! What the init does under gVisor, where the host sees neither processes nor descriptors.

mod link;
mod loopback;
mod owner;
mod pump;
mod stderr;
mod terminals;

use std::os::fd::{OwnedFd, RawFd};

use agentbox_init::link::{Answer, Order};
use link::Link;
use loopback::Loopback;
use rustix::event::{PollFd, Timespec};
use stderr::Commands;
use terminals::Terminals;

pub struct Gvisor {
    link: Link,
    loopback: Loopback,
    pub terminals: Terminals,
    pub commands: Commands,
}

impl Gvisor {
    /// The error is a sentence for the user.
    pub fn pass_gate() -> Result<Self, String> {
        Ok(Self {
            link: Link::open()?,
            loopback: Loopback::default(),
            terminals: Terminals::default(),
            commands: Commands::default(),
        })
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.link
            .awaited()
            .into_iter()
            .chain(self.loopback.awaited())
            .chain(self.terminals.awaited())
    }

    pub fn drain(&mut self) {
        self.loopback.drain();
    }

    /// How long to wait for those at most.
    pub fn timeout(&self) -> Option<&'static Timespec> {
        self.link.timeout()
    }

    /// Moves the bytes for which `ready` has news.
    pub fn relay(&mut self, ready: &[RawFd]) {
        self.loopback.serve(ready);
        self.terminals.serve(ready);
    }

    /// Carries out the daemon's orders up to the next new client.
    pub fn next_client(&mut self) -> Option<OwnedFd> {
        while let Some((number, order, descriptor)) = self.link.next() {
            match order {
                Order::Serve if descriptor.is_some() => return descriptor,
                Order::Serve => {}
                Order::Identify(socket) => {
                    self.link.answer(number, Answer::Owner(owner::of(socket)))
                }
                Order::Tell(pid, line) => {
                    self.link.answer(number, Answer::Told(self.commands.tell(pid, &line)));
                }
                Order::Forward(gateway, ports) => self.loopback.forward(gateway, &ports),
                Order::Join(port, outside) => self.loopback.join(port, outside),
            }
        }
        None
    }
}
