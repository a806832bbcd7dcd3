//! What holds for any messages between an init and its clients. A unit test and `fuzz/` both check it.
//!
//! The bytes are packets, each after its length in one byte. They are also read as a pod's tunnel.

use std::{
    fmt::Debug,
    io::{Read, Write},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
};

use agentbox_init::{
    Command, Event, Request, Setup,
    link::{Answer, Order},
    pair, receive_event, receive_message, receive_request, send_message, send_request,
    tunnel::Tunnel,
};
use rustix::net::{SendFlags, send};
use serde::{Serialize, de::DeserializeOwned};

use crate::{connection::Connection, error::Error, files::FileEntry, process::Process};

const MAX_PACKETS: usize = 8;
/// Fits in a pipe, so that nothing has to read meanwhile.
const MAX_TUNNELLED: usize = 4096;

/// Panics if a property does not hold.
pub fn hold_for(bytes: &[u8]) {
    as_tunnel(&bytes[..bytes.len().min(MAX_TUNNELLED)]);
    let (mut packets, mut rest) = (Vec::new(), bytes);
    while let [length, after @ ..] = rest
        && packets.len() < MAX_PACKETS
    {
        let packet;
        (packet, rest) = after.split_at(after.len().min(usize::from(*length)));
        packets.extend(Some(packet).filter(|it| !it.is_empty()));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        as_answers(&packets).await;
        as_ending(&packets).await;
    });
    for packet in packets {
        as_listing(packet);
        as_message::<Event>(packet);
        as_message::<(u32, Answer)>(packet);
        as_message::<(u32, Order)>(packet);
        as_request::<Request>(packet);
        as_request::<Setup>(packet);
        as_request::<Option<Command>>(packet);
    }
}

/// A connection to an init that has sent these and gone.
fn having_sent(packets: &[&[u8]]) -> Connection {
    let (connection, init) = Connection::pair().unwrap();
    for packet in packets {
        send(&init, packet, SendFlags::empty()).unwrap();
    }
    connection
}

async fn as_answers(packets: &[&[u8]]) {
    let connection = having_sent(packets);
    for _ in packets {
        if let Err(error) = connection.answer("sh".as_ref()).await {
            let text = error.to_string();
            assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{text:?}");
        }
    }
    let last = connection.answer("sh".as_ref()).await;
    assert!(matches!(last, Err(Error::Ended)), "each packet is one answer");
}

async fn as_ending(packets: &[&[u8]]) {
    let process = Process::new(having_sent(packets));
    let Ok(status) = process.wait().await else { return };
    let claimed = packets.iter().find_map(|packet| {
        let (ours, theirs) = pair().unwrap();
        send(&theirs, packet, SendFlags::empty()).unwrap();
        match receive_event(ours) {
            Ok((Event::Exited { status, .. }, _)) => Some(status),
            _ => None,
        }
    });
    assert_eq!(status, claimed.unwrap_or(128 + 9), "silence is never success");
    assert_eq!(process.wait().await.unwrap(), status, "the first ending stands");
    if let Some(signal) = process.killed_by() {
        assert!(signal > 0 && 128 + signal == i32::from(status), "{signal} is no signal");
    }
}

/// The tunnel ends, and each stream gets its own bytes in order: all of them, unless a frame is refused
/// or follows the stream's end.
fn as_tunnel(bytes: &[u8]) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(bytes).and_then(|()| theirs.shutdown(Shutdown::Write)).unwrap();
    let mut tunnel = Tunnel::new(ours.try_clone().unwrap().into(), ours.into(), 0).unwrap();
    let readers = [1, 2].map(|stream| {
        let (reader, writer) = std::io::pipe().unwrap();
        tunnel.add_sink(stream.into(), writer.into()).map(|()| (stream, reader)).unwrap()
    });
    let (never, mut is_whole) = (std::io::pipe().unwrap(), true);
    while is_whole && (tunnel.is_open() || tunnel.is_delivering()) {
        is_whole = tunnel.step::<Event>(never.0.as_fd()).is_ok();
    }
    drop(tunnel);

    for (stream, mut reader) in readers {
        let (mut sent, mut rest, mut before_end) = (Vec::new(), bytes, None);
        while let Some((&[kind, number, length @ ..], after)) = rest.split_first_chunk::<6>()
            && let Some((body, after)) = after.split_at_checked(u32::from_be_bytes(length) as usize)
        {
            match (kind, number == stream) {
                (1, true) => sent.extend(body),
                (2, true) => before_end = before_end.or(Some(sent.len())),
                _ => {}
            }
            rest = after;
        }
        let mut delivered = Vec::new();
        reader.read_to_end(&mut delivered).unwrap();
        assert!(sent.starts_with(&delivered), "stream {stream} got bytes that are not its own");
        assert!(
            !is_whole || delivered.len() >= before_end.unwrap_or(sent.len()),
            "bytes were lost"
        );
    }
}

/// A caller may join the name to a folder of its own.
fn as_listing(packet: &[u8]) {
    for entry in packet.split(|&byte| byte == 0).filter_map(FileEntry::parse) {
        let path = Path::new("/folder").join(&entry.name);
        assert_eq!(path.file_name(), Some(&*entry.name), "{path:?} is not in the folder");
    }
}

/// What is understood is sent on as it was understood. What is not costs only its own packet.
fn as_message<T: Debug + Serialize + DeserializeOwned>(packet: &[u8]) {
    let (ours, theirs) = pair().unwrap();
    send(&theirs, packet, SendFlags::empty()).unwrap();
    let first = receive_message::<T>(&ours).ok().map(|(message, _)| message);
    send_message(&theirs, &first, Some(theirs.as_fd())).unwrap();
    let (second, descriptor) = receive_message::<Option<T>>(&ours).unwrap();
    assert_eq!((format!("{second:?}"), descriptor.is_some()), (format!("{first:?}"), true));
}

/// Likewise. One that is not understood still yields its connection, for the refusal.
fn as_request<T: Debug + Serialize + DeserializeOwned>(body: &[u8]) {
    let (client, init) = pair().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(body).unwrap();
    drop(writer);
    send_message(&client, &0u8, Some(reader.as_fd())).unwrap();
    let first = receive_request::<T>(&init).unwrap().0;
    match &first {
        Some(request) => send_request(&client, request, &[client.as_fd()]),
        None => send_request(&client, &(), &[client.as_fd()]),
    }
    .unwrap();
    let (second, descriptors) = receive_request::<T>(&init).unwrap();
    assert_eq!((format!("{second:?}"), descriptors.len()), (format!("{first:?}"), 1));
}
