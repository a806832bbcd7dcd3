//! A scriptable resolver, over UDP and TCP, that records its queries.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use nix::sys::socket::{setsockopt, sockopt};

use super::zone::{self, Entry, Zone};

/// One message that a resolver received.
#[derive(Clone, Debug)]
pub struct Query {
    /// The first question's name, in lower case without the final dot; empty if there is none.
    pub name: String,
    /// The message as it came.
    pub bytes: Vec<u8>,
}

/// The resolver and its record.
#[derive(Clone, Default)]
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
    queries: Arc<Mutex<Vec<Query>>>,
}

impl Dns {
    /// Listens on port 53 of one more address, in the calling thread's namespace.
    pub fn listen(&self, address: IpAddr) {
        let socket = UdpSocket::bind((address, 53)).expect("UDP port 53 is free");
        // A burst that the lab itself dropped would look like a fault of the product.
        setsockopt(&socket, sockopt::RcvBufForce, &(8 << 20)).expect("root may size buffers");
        let dns = self.clone();
        thread::spawn(move || dns.serve_udp(&socket));

        let listener = TcpListener::bind((address, 53)).expect("TCP port 53 is free");
        let dns = self.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let dns = dns.clone();
                thread::spawn(move || dns.serve_tcp(stream));
            }
        });
    }

    /// Gives `name` these addresses, in place of what it had.
    pub fn point(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        self.set(name, Entry::Records(addresses.into_iter().map(Into::into).collect()));
    }

    /// Sets how `name` is answered. Returns once an earlier answer with the usual TTL has expired.
    pub fn set(&self, name: &str, entry: Entry) {
        let mut zone = self.zone.lock().unwrap();
        zone.entries.insert(name.to_owned(), entry);
        let answered = zone.answered.remove(name).filter(|_| !zone.ttls.contains_key(name));
        drop(zone);
        let ttl = Duration::from_secs(zone::DEFAULT_TTL.into());
        thread::sleep(answered.map_or(Duration::ZERO, |time| ttl.saturating_sub(time.elapsed())));
    }

    /// Sets the TTL of the records of `name`, which is otherwise one second.
    pub fn set_ttl(&self, name: &str, seconds: u32) {
        self.zone.lock().unwrap().ttls.insert(name.to_owned(), seconds);
    }

    /// Has each answer for `name` take this long. No other is given meanwhile.
    pub fn set_delay(&self, name: &str, delay: Duration) {
        self.zone.lock().unwrap().delays.insert(name.to_owned(), delay);
    }

    /// Every message so far.
    pub fn queries(&self) -> Vec<Query> {
        self.queries.lock().unwrap().clone()
    }

    /// How many queries for the IPv4 addresses of `name` have come.
    pub fn count(&self, name: &str) -> usize {
        let is_for_ipv4 = |query: &Query| {
            let asks = |message: Message| message.queries[0].query_type == RecordType::A;
            query.name == name && Message::from_vec(&query.bytes).is_ok_and(asks)
        };
        self.queries().into_iter().filter(is_for_ipv4).count()
    }

    /// The names asked for so far, sorted, each once.
    pub fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.queries().into_iter().map(|query| query.name).collect();
        names.into_iter().collect()
    }

    fn serve_udp(&self, socket: &UdpSocket) {
        let mut buffer = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            if let Some(reply) = self.answer(&buffer[..length], Message::max_payload) {
                let _ = socket.send_to(&reply, client);
            }
        }
    }

    fn serve_tcp(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut request = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut request)?;
            if let Some(reply) = self.answer(&request, |_| u16::MAX) {
                stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat())?;
            }
        }
    }

    fn answer(&self, bytes: &[u8], limit: fn(&Message) -> u16) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes).ok().filter(|request| !request.queries.is_empty());
        let name = request.as_ref().map(|request| zone::key(&request.queries[0].name));
        let query = Query { name: name.unwrap_or_default(), bytes: bytes.to_vec() };
        let delay = self.zone.lock().unwrap().delays.get(&query.name).copied();
        self.queries.lock().unwrap().push(query);
        let request = request?;
        thread::sleep(delay.unwrap_or_default());
        self.zone.lock().unwrap().reply(&request, limit(&request))
    }
}
