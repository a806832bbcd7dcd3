//! An [`Api`] on the usual ports of every server address, for tests of what a request rule lets through.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use rustls::{ServerConnection, StreamOwned};

use super::api::{Api, Call};
use super::recorded::Recorded;
use super::web::{Web, tls_settings};

/// How much of each connection is kept for [`Sites::received`].
const KEPT_BYTES: usize = 1 << 20;

/// The server's record.
#[derive(Clone, Default)]
pub struct Sites {
    api: Api,
    /// What each connection has sent, after decryption.
    plaintext: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Sites {
    /// Takes over the ports of `web`. An error from `answer` hangs up.
    pub fn start(
        web: &Web,
        answer: impl Fn(&Call, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (sites, tls) = (Self::default(), tls_settings());
        let record = sites.clone();
        web.hand_over(move |stream| {
            let connection = {
                let mut plaintext = record.plaintext.lock().unwrap();
                plaintext.push(Vec::new());
                plaintext.len() - 1
            };
            let serve = |stream: &mut dyn Stream| {
                let stream = Recorded {
                    stream,
                    record: &record.plaintext,
                    index: connection,
                    limit: KEPT_BYTES,
                };
                record.api.serve_requests(connection, stream, &answer)
            };
            if stream.local_addr()?.port() != 443 {
                return serve(&mut &stream);
            }
            let session = ServerConnection::new(tls.clone()).map_err(io::Error::other)?;
            let mut stream = StreamOwned::new(session, stream);
            let result = serve(&mut stream);
            stream.conn.send_close_notify();
            stream.flush().and(result)
        });
        sites
    }

    /// The complete requests so far.
    pub fn calls(&self) -> Vec<Call> {
        self.api.calls()
    }

    /// Each of those as `METHOD host/target`.
    pub fn requests(&self) -> Vec<String> {
        let line = |call: Call| format!("{} {}{}", call.method, call.header("host"), call.target);
        self.calls().into_iter().map(line).collect()
    }

    /// Whether this text has come in the first megabyte of any connection, even in a broken request.
    pub fn received(&self, text: &str) -> bool {
        let plaintext = self.plaintext.lock().unwrap();
        plaintext.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
    }
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}
