//! Blocking reads and writes on standard streams, whose flags are shared with our caller and so
//! are neither ours to change nor known to be blocking.

use std::{io, os::fd::AsFd};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
};

/// How much is moved at a time: the capacity of a pipe.
pub const CHUNK: usize = 64 * 1024;

/// Writes all of `bytes`.
pub fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&to, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Copies until `from` ends. Once `to` has no reader, it fails and takes nothing more from `from`.
pub fn copy(from: impl AsFd, to: impl AsFd) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let mut ends = [PollFd::new(&from, PollFlags::IN), PollFd::new(&to, PollFlags::empty())];
        retry_on_intr(|| poll(&mut ends, None))?;
        if !ends[1].revents().is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        match rustix::io::read(&from, &mut buffer[..]) {
            Ok(0) => return Ok(()),
            Ok(length) => write_all(&to, &buffer[..length])?,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
