//! An HTTP and TLS server that records its connections.
//!
//! | Path | Answer |
//! |---|---|
//! | `/files/NAME` | The file `NAME` below [`FILES`], or the `index.html` of `NAME/` |
//! | `/download` | A few megabytes with a pause halfway: see [`Web::download_around`] |
//! | Any other | The address that the client reached |

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::recorded::Recorded;
use crate::paths::LAB_FILES;
use crate::shell::Shell;
use crate::wait::eventually;

/// The folder served at `/files/`.
pub const FILES: &str = "/var/lib/www";
const OPENING_SIZE: usize = 64 << 10;
const DOWNLOAD_SIZE: usize = 4 << 20;

type Serve = dyn Fn(TcpStream) -> io::Result<()> + Send + Sync;

/// The server and its record.
#[derive(Clone, Default)]
pub struct Web(Arc<State>);

#[derive(Default)]
struct State {
    connections: Mutex<Vec<SocketAddr>>,
    /// The start of what each connection has sent.
    openings: Mutex<Vec<Vec<u8>>>,
    halfway: AtomicBool,
    resumed: OnceLock<()>,
    /// Serves connections in this server's place.
    successor: OnceLock<Box<Serve>>,
}

impl Web {
    /// Listens on one more address, in the calling thread's namespace. Port 443 speaks TLS.
    pub fn listen(&self, address: IpAddr, port: u16) {
        let listener = TcpListener::bind((address, port)).expect("the TCP port is free");
        // The default backlog overflows when many clients dial at once, and each loses a second.
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN).expect("listen");
        let tls = (port == 443).then(tls_settings);
        let state = Arc::clone(&self.0);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (Arc::clone(&state), tls.clone());
                thread::spawn(move || state.serve(stream, tls));
            }
        });
    }

    /// Has `serve` answer all later connections. Works once in a lab.
    pub(super) fn hand_over(
        &self,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) {
        assert!(self.0.successor.set(Box::new(serve)).is_ok(), "the ports are handed over already");
    }

    /// The destination of each connection so far.
    pub fn connections(&self) -> Vec<SocketAddr> {
        self.0.connections.lock().unwrap().clone()
    }

    /// Whether these bytes have come near the start of any connection, outside encryption.
    pub fn received(&self, bytes: &[u8]) -> bool {
        let openings = self.0.openings.lock().unwrap();
        openings.iter().any(|opening| opening.windows(bytes.len()).any(|window| window == bytes))
    }

    /// Has `shell` download over HTTPS from `name`, runs `interruption` when half has been sent,
    /// and asserts that every byte arrives. Works once in a lab.
    #[track_caller]
    pub fn download_around(
        &self,
        shell: &mut Shell,
        name: &str,
        interruption: impl FnOnce(&mut Shell),
    ) {
        shell.sh(format!("curl -sS https://{name}/download | wc -c > /tmp/downloaded &")).ok();
        eventually("the download is halfway", || self.0.halfway.load(Ordering::SeqCst));
        interruption(shell);
        self.0.resumed.set(()).expect("this is the lab's first download");
        eventually("the download ends", || shell.sh("test -s /tmp/downloaded").status == 0);
        shell.sh("cat /tmp/downloaded").prints(DOWNLOAD_SIZE);
    }
}

impl State {
    fn serve(&self, stream: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        // A handshake is several writes, and each would wait for a delayed acknowledgement.
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?;
        let address = local.ip().to_canonical();
        self.connections.lock().unwrap().push(SocketAddr::new(address, local.port()));
        if let Some(serve) = self.successor.get() {
            return serve(stream);
        }
        let index = {
            let mut openings = self.openings.lock().unwrap();
            openings.push(Vec::new());
            openings.len() - 1
        };
        let stream = Recorded { stream, record: &self.openings, index, limit: OPENING_SIZE };
        let Some(settings) = tls else { return self.answer(stream, address) };
        let session = ServerConnection::new(settings).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(session, stream);
        self.answer(&mut stream, address)?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn answer(&self, mut stream: impl Read + Write, address: IpAddr) -> io::Result<()> {
        let head: Vec<_> = BufReader::new(&mut stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/");
        if path == "/download" {
            return self.download(stream);
        }
        let body = match path.strip_prefix("/files/") {
            Some(name) if name.ends_with('/') => fs::read(format!("{FILES}/{name}index.html")),
            Some(name) => fs::read(format!("{FILES}/{name}")),
            None => Ok(format!("{address}\n").into_bytes()),
        };
        let (status, body) = body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
        stream.write_all(&[header(status, body.len()), body].concat())
    }

    fn download(&self, mut stream: impl Write) -> io::Result<()> {
        let half = vec![b'x'; DOWNLOAD_SIZE / 2];
        stream.write_all(&header("200 OK", DOWNLOAD_SIZE))?;
        stream.write_all(&half)?;
        self.halfway.store(true, Ordering::SeqCst);
        self.resumed.wait();
        stream.write_all(&half)
    }
}

fn header(status: &str, length: usize) -> Vec<u8> {
    // pip reads an index of no other type, and the other clients do not care.
    let kind = "Content-Type: text/html";
    format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
        .into()
}

pub(super) fn tls_settings() -> Arc<ServerConfig> {
    tls_settings_from(&format!("{LAB_FILES}/assets/server"))
}

/// With the certificate in `STEM.pem` and its key in `STEM.key`.
pub(super) fn tls_settings_from(stem: &str) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(format!("{stem}.pem"));
    let key = PrivateKeyDer::from_pem_file(format!("{stem}.key"));
    #[expect(deprecated, reason = "ring builds fastest, and the lab has no secret to keep")]
    let provider = rustls::crypto::ring::default_provider();
    let settings = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_no_client_auth()
        .with_single_cert(vec![certificate.expect("a certificate")], key.expect("a key"));
    Arc::new(settings.expect("the key fits the certificate"))
}
