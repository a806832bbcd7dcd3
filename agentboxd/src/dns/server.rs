//! Taking one sandbox's queries over UDP and TCP.

use std::{future::poll_fn, io, mem, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use agentbox_ebpf::Process;
use agentbox_policies::Protocol;
use futures_util::{StreamExt, stream};
use rustix::net::{SendFlags, sendto};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream, UdpSocket},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    lookup::resolve,
    message,
    resolver::{DnsContext, Resolver},
    sockets::Sockets,
    throttle::Throttle,
};
use crate::sandbox::Sandbox;

/// Beyond these, a sandbox's queries wait in its own sockets.
const MAX_UDP_LOOKUPS: usize = 128;
const MAX_TCP_CLIENTS: usize = 32;
const MAX_LOOKUPS_A_CLIENT: usize = 4;
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUERY_BYTES: usize = 1500;

/// Answers a sandbox's queries for as long as `tasks` lives.
pub fn serve(
    context: &Arc<DnsContext>,
    sandbox: &Arc<Sandbox>,
    sockets: Sockets,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    let resolver = Arc::new(Resolver::new(context.clone(), sandbox.clone()));
    for (udp, tcp) in sockets.0 {
        udp.set_nonblocking(true)?;
        tcp.set_nonblocking(true)?;
        tasks.spawn(serve_udp(resolver.clone(), Arc::new(UdpSocket::from_std(udp)?)));
        tasks.spawn(serve_tcp(resolver.clone(), TcpListener::from_std(tcp)?));
    }
    Ok(())
}

async fn make_room(tasks: &mut JoinSet<()>, most: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= most {
        tasks.join_next().await;
    }
}

/// `None` once the daemon is stopping. What has not been taken from a socket waits there.
async fn unless_stopping<T>(stop: impl Future, next: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = stop => None,
        next = next => Some(next),
    }
}

async fn stop(stopping: &mut watch::Receiver<bool>) {
    let _ = stopping.wait_for(|&stopping| stopping).await;
}

async fn serve_udp(resolver: Arc<Resolver>, socket: Arc<UdpSocket>) {
    let (mut lookups, mut stopping) = (JoinSet::new(), resolver.context.stopping());
    let (mut throttle, mut was_drained) = (Throttle::default(), true);
    let mut stop = pin!(stop(&mut stopping));
    while unless_stopping(&mut stop, poll_fn(|it| socket.poll_recv_ready(it))).await.is_some() {
        make_room(&mut lookups, MAX_UDP_LOOKUPS).await;
        tokio::task::consume_budget().await;
        let Some((query, client)) = receive(&socket) else {
            was_drained = true;
            continue;
        };
        if mem::take(&mut was_drained) && lookups.is_empty() {
            throttle.note_idle();
        }
        throttle.count(resolver.has_neighbours()).await;
        let Some(process) = resolver.identify_client(client, Protocol::Udp) else { continue };
        // A socket that sends on loopback has room, though tokio may not have noticed yet.
        let send = |reply: &[u8]| _ = sendto(&socket, reply, SendFlags::empty(), &client);
        if resolver.repeat(&query, &process, send) {
            continue;
        }
        let (resolver, socket) = (resolver.clone(), socket.clone());
        lookups.spawn(async move {
            if let Some(reply) =
                resolve(&resolver, &query, (process, client.port()), Protocol::Udp).await
            {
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

async fn serve_tcp(resolver: Arc<Resolver>, listener: TcpListener) {
    let (mut clients, mut stopping) = (JoinSet::new(), resolver.context.stopping());
    let mut throttle = Throttle::default();
    while let Some(accepted) = unless_stopping(stop(&mut stopping), listener.accept()).await {
        throttle.count(resolver.has_neighbours()).await;
        make_room(&mut clients, MAX_TCP_CLIENTS).await;
        match accepted {
            Ok((stream, client)) => {
                if let Some(process) = resolver.identify_client(client, Protocol::Tcp) {
                    clients.spawn(serve_client(resolver.clone(), stream, (process, client.port())));
                }
            }
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
    clients.join_all().await;
}

async fn serve_client(resolver: Arc<Resolver>, stream: TcpStream, client: (Process, u16)) {
    let _ = stream.set_nodelay(true);
    let (reader, mut writer) = stream.into_split();
    let queries = stream::unfold(reader, |mut reader| async {
        let query = timeout(TCP_TIMEOUT, message::read_frame(&mut reader, MAX_QUERY_BYTES)).await;
        Some((query.ok()?.ok()?, reader))
    });
    let resolver = &resolver;
    let lookup =
        |query: Vec<u8>| async move { resolve(resolver, &query, client, Protocol::Tcp).await };
    let mut replies = pin!(queries.map(lookup).buffer_unordered(MAX_LOOKUPS_A_CLIENT));
    while let Some(Some(reply)) = replies.next().await {
        if !matches!(
            timeout(TCP_TIMEOUT, writer.write_all(&message::frame(&reply))).await,
            Ok(Ok(()))
        ) {
            return;
        }
    }
}
