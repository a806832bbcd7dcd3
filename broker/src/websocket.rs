//! Carries a WebSocket between the sandbox and an upstream, once its handshake has passed as a request.

use std::{sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use hyper::{
    HeaderMap, Method, Request,
    header::{CONNECTION, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    time::sleep,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{CloseFrame, Role, WebSocketConfig},
    },
};

use crate::mask::overwrite;

/// An upstream's message is held whole, since the key could span its fragments.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How long the upstream has for its last messages once the sandbox has hung up.
const LINGER: Duration = Duration::from_secs(5);

/// Whether a request is the start of a WebSocket.
pub fn is_handshake<B>(request: &Request<B>) -> bool {
    request.method() == Method::GET && is_named_in(request.headers())
}

pub fn is_named_in(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Restores the hop-by-hop headers of a handshake. No extension is agreed, since the key could not be
/// found in a compressed message.
pub fn set_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

/// Runs until either side has hung up. The sandbox's bytes are passed on unparsed.
pub async fn relay(sandbox: OnUpgrade, upstream: OnUpgrade, patterns: Arc<[Vec<u8>]>) {
    let Ok((sandbox, upstream)) = tokio::try_join!(sandbox, upstream) else { return };
    if patterns.is_empty() {
        let _ =
            io::copy_bidirectional(&mut TokioIo::new(sandbox), &mut TokioIo::new(upstream)).await;
        return;
    }
    let (mut from_sandbox, to_sandbox) = io::split(TokioIo::new(sandbox));
    let (from_upstream, mut to_upstream) = io::split(TokioIo::new(upstream));
    let outbound = async {
        let _ = io::copy(&mut from_sandbox, &mut to_upstream).await;
        tokio::join!(async { drop(to_upstream.shutdown().await) }, sleep(LINGER));
    };
    tokio::select! {
        () = outbound => {}
        () = pass_masked(from_upstream, to_sandbox, &patterns) => {}
    }
}

async fn pass_masked(
    upstream: impl AsyncRead + Unpin,
    sandbox: impl AsyncWrite + Unpin,
    patterns: &[Vec<u8>],
) {
    // The library's own answers to a ping or a close are discarded: the sandbox sends the real ones.
    let limits = Some(WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES)));
    let (upstream, sandbox) = (io::join(upstream, io::sink()), io::join(io::empty(), sandbox));
    let mut upstream = WebSocketStream::from_raw_socket(upstream, Role::Client, limits).await;
    let mut sandbox = WebSocketStream::from_raw_socket(sandbox, Role::Server, None).await;
    while let Some(Ok(message)) = upstream.next().await {
        if sandbox.send(masked(message, patterns)).await.is_err() {
            break;
        }
    }
}

fn masked(message: Message, patterns: &[Vec<u8>]) -> Message {
    let bytes = |data: &[u8]| {
        let mut data = data.to_vec();
        overwrite(&mut data, patterns);
        data
    };
    let text = |text: &str| String::from_utf8_lossy(&bytes(text.as_bytes())).into_owned().into();
    match message {
        Message::Text(it) => Message::Text(text(&it)),
        Message::Ping(it) => Message::Ping(bytes(&it).into()),
        Message::Pong(it) => Message::Pong(bytes(&it).into()),
        Message::Close(it) => {
            Message::Close(it.map(|it| CloseFrame { reason: text(&it.reason), ..it }))
        }
        other => Message::Binary(bytes(&other.into_data()).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_key_is_masked_across_fragments_and_in_control_frames() {
        let sent =
            b"\x01\x05a mad\x89\x07made-up\x80\x04e-up\x82\x07made-up\x88\x09\x03\xe8made-up";
        let mut passed = Vec::new();
        pass_masked(&sent[..], &mut passed, &[b"made-up".to_vec()]).await;
        assert_eq!(
            passed,
            b"\x89\x07*******\x81\x09a *******\x82\x07*******\x88\x09\x03\xe8*******"
        );
    }

    #[tokio::test]
    async fn a_compressed_or_oversized_message_is_not_passed_on() {
        for sent in [&b"\xc1\x01a"[..], b"\x82\x7f\0\0\0\x01\0\0\0\0a"] {
            let mut passed = Vec::new();
            pass_masked(sent, &mut passed, &[]).await;
            assert_eq!(passed, b"");
        }
    }
}
