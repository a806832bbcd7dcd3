//! Requests written byte by byte, which `raw.py` sends from inside a sandbox.

use super::*;

/// The header that has the server end a conversation.
pub const CLOSE: &str = "Connection: close\r\n";
/// A WebSocket's last frame, masked with zeros.
const CLOSE_FRAME: &str = "\u{88}\u{80}\0\0\0\0";

/// Holds each conversation with `allowed.test`, over TLS on port 443. Returns what came back in each.
#[track_caller]
pub fn converse(shell: &mut Shell, port: u16, conversations: &[Vec<String>]) -> Vec<String> {
    let folder = ALICE.workspace();
    fs::write(folder.join("raw.py"), include_str!("raw.py")).unwrap();
    fs::write(folder.join("raw.json"), serde_json::to_string(conversations).unwrap()).unwrap();
    let lines = shell.sh(format!("/usr/bin/python3 raw.py allowed.test {port} raw.json")).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The status of each answer in what came back.
pub fn statuses(heard: &str) -> Vec<u16> {
    heard.split("HTTP/1.").skip(1).filter_map(|rest| rest.get(2..5)?.parse().ok()).collect()
}

/// A request's head. Each of `headers` ends its own line.
pub fn head(start: &str, host: &str, headers: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
}

/// A body in chunks of `size` bytes.
pub fn chunked(body: &str, size: usize) -> String {
    let chunks = body.as_bytes().chunks(size).map(String::from_utf8_lossy);
    String::from_iter(chunks.map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()))) + "0\r\n\r\n"
}

/// A WebSocket's handshake. The lab's server refuses every version but 13.
pub fn handshake(path: &str, version: u8) -> String {
    let headers = format!(
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: {version}\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
    );
    head(&format!("GET {path}"), "allowed.test", &headers)
}

/// A conversation that opens a WebSocket, sends these messages, and closes it.
pub fn websocket(path: &str, messages: &[&str]) -> Vec<String> {
    let frame = |message: &&str| {
        let length = match u16::try_from(message.len()) {
            Ok(length @ ..126) => vec![0x80 | length as u8],
            Ok(length) => [&[0xfe][..], &length.to_be_bytes()].concat(),
            Err(_) => [&[0xff][..], &(message.len() as u64).to_be_bytes()].concat(),
        };
        let length = String::from_iter(length.into_iter().map(char::from));
        format!("\u{81}{length}\0\0\0\0{message}")
    };
    vec![handshake(path, 13), String::from_iter(messages.iter().map(frame)) + CLOSE_FRAME]
}
