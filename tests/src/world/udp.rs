//! A UDP server that answers each datagram with its own address.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

/// The server and its record.
#[derive(Clone, Default)]
pub struct Udp {
    received: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Udp {
    /// Listens on one more address, in the calling thread's namespace.
    pub fn listen(&self, address: IpAddr, port: u16) {
        let socket = UdpSocket::bind((address, port)).expect("the UDP port is free");
        let received = Arc::clone(&self.received);
        thread::spawn(move || {
            while let Ok((_, client)) = socket.recv_from(&mut [0; 2048]) {
                received.lock().unwrap().push(SocketAddr::new(address, port));
                let _ = socket.send_to(address.to_string().as_bytes(), client);
            }
        });
    }

    /// The destination of each datagram so far.
    pub fn received(&self) -> Vec<SocketAddr> {
        self.received.lock().unwrap().clone()
    }
}
