//! One process's connection and standard streams on a single stream of bytes, such as a pod's `exec`.
//!
//! Both ends run this code. A frame is a kind, a stream's number, a length in four bytes, and a body.
//! Each stream has a window, so one that is not being read holds up neither the others nor a signal.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionbio, read, retry_on_intr, write},
};
use serde::{Serialize, de::DeserializeOwned};

const CHUNK: usize = 64 << 10;
/// How much of a stream may be on its way.
const WINDOW: usize = 256 << 10;
/// The most that a pipe holds. More than that was written after the process had ended.
const MAX_BACKLOG: usize = 1 << 20;
const HEADER: usize = 6;

/// A [`Request`](crate::Request) or an [`Event`](crate::Event).
const MESSAGE: u8 = 0;
const DATA: u8 = 1;
/// The stream has no more.
const END: u8 = 2;
/// This many bytes of the stream were delivered.
const TAKEN: u8 = 3;
/// The stream has lost its reader.
const BROKEN: u8 = 4;

/// One end of a tunnel. It trusts nothing that the other end sends.
pub struct Tunnel {
    /// `None` once the other end has hung up.
    input: Option<OwnedFd>,
    output: OwnedFd,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    max_frame: usize,
    /// By the stream's number: 0 for stdin, and so on.
    sources: [Option<Source>; 3],
    sinks: [Option<Sink>; 3],
}

struct Source {
    from: OwnedFd,
    in_flight: usize,
}

struct Sink {
    to: OwnedFd,
    waiting: Vec<u8>,
    has_ended: bool,
}

/// Why [`Tunnel::step`] returned.
pub enum Step<T> {
    /// The other end sent this.
    Message(T),
    /// The caller's own descriptor can be read.
    Woken,
    /// Bytes were moved, or the other end hung up.
    Moved,
}

impl Tunnel {
    /// It refuses a message of more than about `max_message` bytes.
    pub fn new(input: OwnedFd, output: OwnedFd, max_message: usize) -> io::Result<Self> {
        [&input, &output].into_iter().try_for_each(|end| ioctl_fionbio(end, true))?;
        let (incoming, outgoing, sources, sinks) = Default::default();
        let max_frame = max_message.max(CHUNK);
        Ok(Self { input: Some(input), output, incoming, outgoing, max_frame, sources, sinks })
    }

    /// Sends what can be read from this descriptor as that stream.
    pub fn add_source(&mut self, stream: usize, from: OwnedFd) -> io::Result<()> {
        ioctl_fionbio(&from, true)?;
        self.sources[stream] = Some(Source { from, in_flight: 0 });
        Ok(())
    }

    /// Writes what comes as that stream to this descriptor.
    pub fn add_sink(&mut self, stream: usize, to: OwnedFd) -> io::Result<()> {
        ioctl_fionbio(&to, true)?;
        self.sinks[stream] = Some(Sink { to, waiting: Vec::new(), has_ended: false });
        Ok(())
    }

    /// Queues a message.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_allocvec(message).map_err(|_| ErrorKind::InvalidInput)?;
        self.queue(MESSAGE, 0, &body);
        Ok(())
    }

    /// Whether the other end is still there.
    pub fn is_open(&self) -> bool {
        self.input.is_some()
    }

    /// Whether bytes that have come still wait for room in a sink.
    pub fn is_delivering(&self) -> bool {
        self.sinks.iter().flatten().any(|sink| !sink.waiting.is_empty())
    }

    /// Queues what the sources hold now, and returns those that have not ended.
    pub fn finish_sources(&mut self) -> Vec<OwnedFd> {
        for stream in 0..3 {
            let before = self.outgoing.len();
            while self.outgoing.len() - before < MAX_BACKLOG && self.read_source(stream) {}
        }
        self.sources.iter_mut().filter_map(|source| Some(source.take()?.from)).collect()
    }

    /// Waits until there is something to do, and does it.
    pub fn step<T: DeserializeOwned>(&mut self, own: BorrowedFd<'_>) -> io::Result<Step<T>> {
        if let Some(length) = self.whole_frame()? {
            let frame = Vec::from_iter(self.incoming.drain(..length));
            return self.receive(frame[0], frame[1].into(), &frame[HEADER..]);
        }
        // Nothing more is queued while the other end does not read.
        let has_room = self.outgoing.is_empty();
        let input = self.input.iter().map(|it| PollFd::new(it, PollFlags::IN));
        let output = (!has_room).then(|| PollFd::new(&self.output, PollFlags::OUT));
        let sources = self.sources.iter().flatten().filter(|it| it.in_flight < WINDOW);
        let sinks = self.sinks.iter().flatten().filter(|it| !it.waiting.is_empty());
        let streams = sources
            .map(|it| PollFd::new(&it.from, PollFlags::IN))
            .chain(sinks.map(|it| PollFd::new(&it.to, PollFlags::OUT)));
        let mut polled = vec![PollFd::new(&own, PollFlags::IN)];
        polled.extend(input.chain(output).chain(streams.filter(|_| has_room)));
        retry_on_intr(|| poll(&mut polled, None))?;
        let is_woken = !polled[0].revents().is_empty();

        for stream in (0..3).filter(|_| has_room) {
            self.write_sink(stream);
            if self.sources[stream].as_ref().is_some_and(|it| it.in_flight < WINDOW) {
                self.read_source(stream);
            }
        }
        self.exchange();
        Ok(if is_woken { Step::Woken } else { Step::Moved })
    }

    fn exchange(&mut self) {
        match write(&self.output, &self.outgoing) {
            Ok(length) => drop(self.outgoing.drain(..length)),
            Err(Errno::AGAIN) => {}
            // What the other end sent before it went is still to be read.
            Err(_) => self.outgoing.clear(),
        }
        let Some(input) = &self.input else { return };
        self.incoming.reserve(CHUNK);
        match read(input, spare_capacity(&mut self.incoming)) {
            Ok(1..) | Err(Errno::AGAIN) => {}
            _ => self.input = None,
        }
    }

    fn whole_frame(&self) -> io::Result<Option<usize>> {
        let Some(&[_, _, length @ ..]) = self.incoming.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        match u32::from_be_bytes(length) as usize {
            length if length > self.max_frame => Err(ErrorKind::InvalidData.into()),
            length => Ok(Some(HEADER + length).filter(|&it| it <= self.incoming.len())),
        }
    }

    fn receive<T: DeserializeOwned>(
        &mut self,
        kind: u8,
        stream: usize,
        body: &[u8],
    ) -> io::Result<Step<T>> {
        let invalid = ErrorKind::InvalidData;
        let (source, sink) =
            self.sources.get_mut(stream).zip(self.sinks.get_mut(stream)).ok_or(invalid)?;
        match (kind, sink.as_mut()) {
            (MESSAGE, _) => return Ok(Step::Message(postcard::from_bytes(body).or(Err(invalid))?)),
            (DATA, Some(sink)) if sink.waiting.len() < WINDOW + MAX_BACKLOG + 2 * CHUNK => {
                sink.waiting.extend_from_slice(body);
            }
            (END, Some(sink)) => sink.has_ended = true,
            (DATA | END, None) => {}
            (TAKEN, _) => {
                let taken = u32::from_be_bytes(body.try_into().or(Err(invalid))?) as usize;
                source.iter_mut().for_each(|it| it.in_flight = it.in_flight.saturating_sub(taken));
            }
            (BROKEN, _) => *source = None,
            _ => return Err(invalid.into()),
        }
        sink.take_if(|it| it.has_ended && it.waiting.is_empty());
        Ok(Step::Moved)
    }

    /// Whether there may be more.
    fn read_source(&mut self, stream: usize) -> bool {
        let Some(source) = &mut self.sources[stream] else { return false };
        let mut bytes = Vec::with_capacity(CHUNK);
        match read(source.from.as_fd(), spare_capacity(&mut bytes)) {
            Ok(length @ 1..) => {
                source.in_flight += length;
                self.queue(DATA, stream, &bytes);
            }
            Err(Errno::AGAIN) => {}
            _ => {
                self.sources[stream] = None;
                self.queue(END, stream, &[]);
            }
        }
        !bytes.is_empty()
    }

    fn write_sink(&mut self, stream: usize) {
        let Some(sink) = self.sinks[stream].as_mut().filter(|it| !it.waiting.is_empty()) else {
            return;
        };
        match write(&sink.to, &sink.waiting) {
            Ok(length) => {
                sink.waiting.drain(..length);
                self.sinks[stream].take_if(|it| it.has_ended && it.waiting.is_empty());
                self.queue(TAKEN, stream, &(length as u32).to_be_bytes());
            }
            Err(Errno::AGAIN) => {}
            Err(_) => {
                self.sinks[stream] = None;
                self.queue(BROKEN, stream, &[]);
            }
        }
    }

    fn queue(&mut self, kind: u8, stream: usize, body: &[u8]) {
        self.outgoing.extend([kind, stream as u8]);
        self.outgoing.extend((body.len() as u32).to_be_bytes());
        self.outgoing.extend_from_slice(body);
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::net::UnixStream, thread};

    use super::*;

    fn end_of(socket: UnixStream) -> Tunnel {
        Tunnel::new(socket.try_clone().unwrap().into(), socket.into(), 0).unwrap()
    }

    /// Runs an end until the other has hung up, and returns the first message, if any.
    fn run(tunnel: &mut Tunnel) -> io::Result<Option<u8>> {
        let never = io::pipe()?;
        while tunnel.is_open() {
            if let Step::Message(message) = tunnel.step(never.0.as_fd())? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_stream_that_is_not_read_holds_up_no_other() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut near, mut far, hang_up) = (end_of(near.try_clone().unwrap()), end_of(far), near);
        let ((from, mut writer), (reader, to), (_unread, full)) =
            (io::pipe().unwrap(), io::pipe().unwrap(), io::pipe().unwrap());
        near.add_source(1, std::fs::File::open("/dev/zero").unwrap().into()).unwrap();
        far.add_sink(1, full.into()).unwrap();
        near.add_source(2, from.into()).unwrap();
        far.add_sink(2, to.into()).unwrap();
        let sent = String::from_iter((0..400_000).map(|number| format!("{number} ")));
        let received = thread::scope(|scope| {
            let sent = &sent;
            scope.spawn(move || writer.write_all(sent.as_bytes()).unwrap());
            scope.spawn(|| run(&mut near).unwrap());
            scope.spawn(|| run(&mut far).unwrap());
            let received = io::read_to_string(reader).unwrap();
            hang_up.shutdown(std::net::Shutdown::Both).unwrap();
            received
        });
        assert!(received == sent && far.is_delivering());
    }

    #[test]
    fn frames_that_are_made_up_or_ignore_the_window_are_an_error() {
        let flood = [&[DATA, 1, 0, 1, 0, 0][..], &[0; CHUNK]].concat().repeat(40);
        let frames: [&[u8]; 6] = [
            &[9, 0, 0, 0, 0, 0],
            &[DATA, 3, 0, 0, 0, 0],
            &[DATA, 1, 0xff, 0xff, 0xff, 0xff],
            &[TAKEN, 0, 0, 0, 0, 1, 0],
            &[MESSAGE, 0, 0, 0, 0, 0],
            &flood,
        ];
        let receive = |bytes: &[u8]| {
            let ((ours, mut theirs), (_unread, sink)) =
                (UnixStream::pair().unwrap(), io::pipe().unwrap());
            thread::scope(|scope| {
                scope.spawn(move || theirs.write_all(bytes));
                let mut tunnel = end_of(ours);
                tunnel.add_sink(1, sink.into()).unwrap();
                run(&mut tunnel).map_err(|error| error.kind())
            })
        };
        assert_eq!(receive(&[MESSAGE, 0, 0, 0, 0, 1, 7]), Ok(Some(7)));
        frames.iter().for_each(|it| assert_eq!(receive(it), Err(ErrorKind::InvalidData)));
    }
}
