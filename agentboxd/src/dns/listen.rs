//! The sockets that the hooks steer one sandbox's DNS to.

use std::{
    io, mem,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use agentbox_ebpf::Process;
use agentbox_policies::Protocol;
use futures_util::{StreamExt, stream};
use rustix::net::SocketType;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream, UdpSocket},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{message, pace::Pace, resolve::resolve};
use crate::sandbox::Sandbox;

/// Beyond these, a sandbox's queries wait in its own sockets.
const MAX_UDP_LOOKUPS: usize = 128;
const MAX_TCP_CLIENTS: usize = 32;
const MAX_LOOKUPS_A_CLIENT: usize = 4;
const TCP_PATIENCE: Duration = Duration::from_secs(10);
const MAX_QUERY_BYTES: usize = 1500;

/// A pair on `127.0.0.1`, and one on `::1` where the namespace has it.
pub struct Sockets(Vec<(net::UdpSocket, net::TcpListener)>);

impl Sockets {
    /// Binds in the calling thread's namespace, to `ports` if they are free.
    pub fn bind(ports: [u16; 4]) -> io::Result<Self> {
        let pair = |ip: IpAddr, udp, tcp| {
            let choices = |port| [SocketAddr::new(ip, port), SocketAddr::new(ip, 0)];
            io::Result::Ok((
                net::UdpSocket::bind(&choices(udp)[..])?,
                net::TcpListener::bind(&choices(tcp)[..])?,
            ))
        };
        let v4 = pair(Ipv4Addr::LOCALHOST.into(), ports[0], ports[1])?;
        let v6 = pair(Ipv6Addr::LOCALHOST.into(), ports[2], ports[3]);
        Ok(Self([v4].into_iter().chain(v6).collect()))
    }

    /// Those of an earlier daemon, in any order.
    pub fn inherit(fds: Vec<OwnedFd>) -> Option<Self> {
        let (mut udp, mut tcp) = (Vec::new(), Vec::new());
        for fd in fds {
            match rustix::net::sockopt::socket_type(&fd).ok()? {
                SocketType::DGRAM => udp.push(net::UdpSocket::from(fd)),
                _ => tcp.push(net::TcpListener::from(fd)),
            }
        }
        udp.sort_by_key(|socket| socket.local_addr().ok());
        tcp.sort_by_key(|socket| socket.local_addr().ok());
        (udp.len() == tcp.len()).then(|| Self(udp.into_iter().zip(tcp).collect()))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().flat_map(|(udp, tcp)| [udp.as_fd(), tcp.as_fd()])
    }

    /// In the order of [`agentbox_ebpf::Sandbox::resolver_ports`].
    pub fn ports(&self) -> io::Result<[u16; 4]> {
        let mut ports = [0; 4];
        for ((udp, tcp), ports) in self.0.iter().zip(ports.chunks_mut(2)) {
            ports.copy_from_slice(&[udp.local_addr()?.port(), tcp.local_addr()?.port()]);
        }
        Ok(ports)
    }

    pub fn serve(self, sandbox: &Arc<Sandbox>, tasks: &mut JoinSet<()>) -> io::Result<()> {
        for (udp, tcp) in self.0 {
            udp.set_nonblocking(true)?;
            tcp.set_nonblocking(true)?;
            tasks.spawn(serve_udp(sandbox.clone(), Arc::new(UdpSocket::from_std(udp)?)));
            tasks.spawn(serve_tcp(sandbox.clone(), TcpListener::from_std(tcp)?));
        }
        Ok(())
    }
}

/// Anyone on the host can reach a native sandbox's sockets. The hooks say who is of the sandbox.
fn asker(sandbox: &Sandbox, client: SocketAddr, protocol: Protocol) -> Option<Process> {
    sandbox.host.maps.lock().asker(sandbox.cgroup.id, client, protocol)
}

async fn make_room(tasks: &mut JoinSet<()>, most: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= most {
        tasks.join_next().await;
    }
}

/// `None` once the daemon is stopping. What has not been taken from a socket waits there.
async fn unless_stopping<T>(
    stopping: &mut watch::Receiver<bool>,
    next: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        _ = stopping.wait_for(|&stopping| stopping) => None,
        next = next => Some(next),
    }
}

async fn serve_udp(sandbox: Arc<Sandbox>, socket: Arc<UdpSocket>) {
    let (mut lookups, mut stopping) = (JoinSet::new(), sandbox.host.stopping.subscribe());
    let (mut pace, mut was_drained) = (Pace::default(), true);
    while unless_stopping(&mut stopping, socket.readable()).await.is_some() {
        make_room(&mut lookups, MAX_UDP_LOOKUPS).await;
        tokio::task::consume_budget().await;
        let Some((query, client)) = receive(&socket) else {
            was_drained = true;
            continue;
        };
        if mem::take(&mut was_drained) && lookups.is_empty() {
            pace.note_patience();
        }
        pace.count(sandbox.cgroup.id).await;
        let Some(process) = asker(&sandbox, client, Protocol::Udp) else { continue };
        let (sandbox, socket) = (sandbox.clone(), socket.clone());
        lookups.spawn(async move {
            if let Some(reply) = resolve(&sandbox, &query, process, Protocol::Udp).await {
                // A client that has gone needs no answer.
                let _ = socket.send_to(&reply, client).await;
            }
        });
    }
    lookups.join_all().await;
}

fn receive(socket: &UdpSocket) -> Option<(Vec<u8>, SocketAddr)> {
    let mut buffer = [0; MAX_QUERY_BYTES];
    let (length, client) = socket.try_recv_from(&mut buffer).ok()?;
    Some((buffer[..length].into(), client))
}

async fn serve_tcp(sandbox: Arc<Sandbox>, listener: TcpListener) {
    let (mut clients, mut stopping) = (JoinSet::new(), sandbox.host.stopping.subscribe());
    let mut pace = Pace::default();
    while let Some(accepted) = unless_stopping(&mut stopping, listener.accept()).await {
        pace.count(sandbox.cgroup.id).await;
        make_room(&mut clients, MAX_TCP_CLIENTS).await;
        match accepted {
            Ok((stream, client)) => {
                if let Some(process) = asker(&sandbox, client, Protocol::Tcp) {
                    clients.spawn(converse(sandbox.clone(), stream, process));
                }
            }
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
    clients.join_all().await;
}

async fn converse(sandbox: Arc<Sandbox>, stream: TcpStream, process: Process) {
    let _ = stream.set_nodelay(true);
    let (reader, mut writer) = stream.into_split();
    let queries = stream::unfold(reader, |mut reader| async {
        let query = timeout(TCP_PATIENCE, message::read_frame(&mut reader, MAX_QUERY_BYTES)).await;
        Some((query.ok()?.ok()?, reader))
    });
    let sandbox = &sandbox;
    let lookup =
        |query: Vec<u8>| async move { resolve(sandbox, &query, process, Protocol::Tcp).await };
    let mut replies = std::pin::pin!(queries.map(lookup).buffer_unordered(MAX_LOOKUPS_A_CLIENT));
    while let Some(Some(reply)) = replies.next().await {
        if !matches!(
            timeout(TCP_PATIENCE, writer.write_all(&message::frame(&reply))).await,
            Ok(Ok(()))
        ) {
            return;
        }
    }
}
