//! Messages and descriptors on a socket. Each call blocks if the socket does.

use std::{
    fs::File,
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Seek, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    cmsg_space,
    fs::{MemfdFlags, memfd_create},
    io::{Errno, retry_on_intr},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::messages::Event;

/// A request's body, a connection and three streams.
const MAX_DESCRIPTORS: usize = 5;
/// Room for a sentence that quotes two paths.
const MAX_PACKET_BYTES: usize = 16 << 10;

/// The two ends of a new connection.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Sends a request. Its body travels as a file in memory, so that it arrives whole at any size
/// and the init never waits for a client.
pub fn send_request(
    socket: impl AsFd,
    request: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut body = File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
    body.write_all(&postcard::to_allocvec(request).map_err(invalid)?)?;
    body.rewind()?;
    send_packet(socket.as_fd(), &[0], &[&[body.as_fd()], descriptors].concat(), SendFlags::empty())
}

/// The next request, or `None` if it cannot be read, and its descriptors. At the end of the
/// connection the error is [`ErrorKind::UnexpectedEof`].
pub fn receive_request<T: DeserializeOwned>(
    socket: impl AsFd,
) -> io::Result<(Option<T>, Vec<OwnedFd>)> {
    let mut descriptors = receive_packet(socket)?.1.into_iter();
    let mut body = Vec::new();
    if let Some(file) = descriptors.next() {
        File::from(file).read_to_end(&mut body)?;
    }
    Ok((postcard::from_bytes(&body).ok(), descriptors.collect()))
}

/// Sends an event, and never waits for room.
pub fn send_event(
    socket: impl AsFd,
    event: &Event,
    descriptor: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    send_message(socket, event, descriptor)
}

/// The next event and its descriptor. At the end of the connection the error is
/// [`ErrorKind::UnexpectedEof`].
pub fn receive_event(socket: impl AsFd) -> io::Result<(Event, Option<OwnedFd>)> {
    receive_message(socket)
}

/// Like [`send_event`], for anything that fits in a packet.
pub fn send_message(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptor: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let packet = postcard::to_allocvec(message).map_err(invalid)?;
    send_packet(socket.as_fd(), &packet, descriptor.as_slice(), SendFlags::DONTWAIT)
}

/// Like [`receive_event`], for anything that fits in a packet.
pub fn receive_message<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let (packet, descriptors) = receive_packet(socket)?;
    Ok((postcard::from_bytes(&packet).map_err(invalid)?, descriptors.into_iter().next()))
}

/// The bytes and descriptors of one packet, cut to a fixed size and number.
pub fn receive_packet(socket: impl AsFd) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut packet = vec![0; MAX_PACKET_BYTES];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = loop {
        let buffers = &mut [IoSliceMut::new(&mut packet)];
        match recvmsg(&socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // The kernel reports a reset once, and before the packets that were sent ahead of it.
            Err(Errno::CONNRESET | Errno::INTR) => {}
            received => break received?.bytes,
        }
    };
    if length == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    packet.truncate(length);
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok((packet, descriptors.flatten().collect()))
}

fn send_packet(
    socket: BorrowedFd<'_>,
    packet: &[u8],
    descriptors: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::TOOMANYREFS.into());
    }
    let (packet, flags) = ([IoSlice::new(packet)], flags | SendFlags::NOSIGNAL);
    retry_on_intr(|| sendmsg(socket, &packet, &mut control, flags))?;
    Ok(())
}

fn invalid(error: postcard::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::{Failure, FileAction, FileTask, Request, Task};

    #[test]
    fn a_request_larger_than_the_sockets_buffer_arrives_whole_with_its_descriptors() {
        let (client, init) = pair().unwrap();
        let path = "x".repeat(4 << 20);
        let task =
            FileTask { action: FileAction::Read, path: path.clone().into(), within: Vec::new() };
        let request = Request::Start(Task::File(task));
        send_request(&client, &request, &[client.as_fd(); 4]).unwrap();
        let (request, descriptors) = receive_request(&init).unwrap();
        assert!(matches!(request, Some(Request::Start(Task::File(it))) if it.path == *path));
        assert_eq!(descriptors.len(), 4);
    }

    #[test]
    fn the_last_event_survives_an_init_that_left_a_request_unread() {
        let (client, init) = pair().unwrap();
        send_request(&client, &Request::Signal(15), &[]).unwrap();
        send_event(&init, &Event::Started, None).unwrap();
        drop(init);
        assert_eq!(receive_event(&client).unwrap().0, Event::Started);
        assert_eq!(receive_event(&client).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn an_event_that_is_too_long_or_made_up_is_an_error() {
        let (client, init) = pair().unwrap();
        let long = Event::Failed(Failure::Setup("x".repeat(MAX_PACKET_BYTES)));
        send_event(&init, &long, None).unwrap();
        for packet in [&[0xff; 32][..], &[2, 1, 0xff, 0xff, 0xff, 0xff, 0x0f], &[2, 1, 1, 0xff]] {
            send_packet(init.as_fd(), packet, &[], SendFlags::empty()).unwrap();
        }
        for _ in 0..4 {
            assert_eq!(receive_event(&client).unwrap_err().kind(), ErrorKind::InvalidData);
        }
    }
}
