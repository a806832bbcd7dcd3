//! Copies bytes both ways between two descriptors, without ever waiting.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags},
    io::{Errno, Result, ioctl_fionbio, read, write},
    net::{Shutdown, shutdown},
};

const CHUNK: usize = 64 << 10;

pub struct Pump {
    pub ends: [OwnedFd; 2],
    /// What was read from each end, and has yet to be written to the other.
    pending: [Vec<u8>; 2],
    /// Whether each end has no more to read.
    pub has_ended: [bool; 2],
}

impl Pump {
    pub fn new(ends: [OwnedFd; 2]) -> Result<Self> {
        ends.iter().try_for_each(|end| ioctl_fionbio(end, true))?;
        Ok(Self { ends, pending: Default::default(), has_ended: [false; 2] })
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        (0..2).filter(|&from| !self.has_ended[from]).map(|from| match self.is_blocked(from) {
            true => PollFd::new(&self.ends[1 - from], PollFlags::OUT),
            false => PollFd::new(&self.ends[from], PollFlags::IN),
        })
    }

    pub fn is_among(&self, ready: &[RawFd]) -> bool {
        self.ends.iter().any(|end| ready.contains(&end.as_raw_fd()))
    }

    /// Whether bytes from this end wait for room at the other.
    pub fn is_blocked(&self, from: usize) -> bool {
        !self.pending[from].is_empty()
    }

    /// Moves at most one chunk from this end, and returns how much that was.
    pub fn step(&mut self, from: usize) -> Result<usize> {
        let (source, sink, pending) =
            (&self.ends[from], &self.ends[1 - from], &mut self.pending[from]);
        if pending.is_empty() && !self.has_ended[from] {
            pending.reserve(CHUNK);
            match read(source, spare_capacity(pending)) {
                Ok(0) => {
                    self.has_ended[from] = true;
                    // A terminal has no such call.
                    let _ = shutdown(sink, Shutdown::Write);
                }
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(error) => return Err(error),
            }
        }
        match if pending.is_empty() { Ok(0) } else { write(sink, pending) } {
            Ok(length) => Ok(pending.drain(..length).len()),
            Err(Errno::AGAIN) => Ok(0),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{self, Write},
        os::unix::net::UnixStream,
        thread,
    };

    use super::*;

    #[test]
    fn more_than_the_buffers_hold_arrives_in_order_and_then_the_end() {
        let ((mut client, near), (far, server)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let mut pump = Pump::new([near.into(), far.into()]).unwrap();
        let sent = String::from_iter((0..400_000).map(|number| format!("{number} ")));
        let received = thread::scope(|scope| {
            let sent = &sent;
            scope.spawn(move || client.write_all(sent.as_bytes()).unwrap());
            let reader = scope.spawn(|| io::read_to_string(&server).unwrap());
            while !pump.has_ended[0] {
                rustix::event::poll(&mut Vec::from_iter(pump.awaited()), None).unwrap();
                pump.step(0).unwrap();
            }
            reader.join().unwrap()
        });
        assert!(received == sent && !pump.has_ended[1]);
    }
}
