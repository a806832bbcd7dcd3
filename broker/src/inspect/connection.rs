//! One connection of the sandbox's, from its first bytes to its end.

use std::{
    convert::Infallible,
    io::Cursor,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use agentbox_api::RouteKind;
use anyhow::Result;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt::set_socket_linger;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::io::InspectReader;

use super::{
    context::{Context, HTTP_2},
    exchange::Exchanges,
    framing::FramingWatch,
    opening::Opening,
    site::{CurrentSite, Ends, Site},
    upstream::{MAX_BUFFER_BYTES, READ_BUFFER_BYTES},
};
use crate::{dial::Stream, tasks::Tasks};

/// How long a client may say nothing. Longer than clients keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// After this, a silent client may be waiting for a server that speaks first.
const GREETING_DELAY: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 100;
const MAX_HEADER_BYTES: u32 = 64 << 10;

pub async fn serve(context: Arc<Context>, stream: TcpStream, client: SocketAddr) {
    let _ = stream.set_nodelay(true);
    // Until it is known to be allowed, closing it resets it, as the hooks would.
    let _ = set_socket_linger(&stream, Some(Duration::ZERO));
    let _ = run(&context, stream, client).await;
}

async fn run(context: &Arc<Context>, mut stream: TcpStream, client: SocketAddr) -> Result<()> {
    let daemon = &context.daemon;
    let claim =
        || async { daemon.inspection().await?.claim(daemon.sandbox(), &client.to_string()).await };
    let ends = Ends { client, server: daemon.across_restart(claim).await?.parse()? };
    let mut first_bytes = Vec::new();
    let opening =
        timeout(IDLE_TIMEOUT, read_opening(context, &mut stream, ends, &mut first_bytes)).await??;
    let site = daemon.across_restart(|| Site::ask(daemon, ends, opening.name(), false)).await?;
    let (kind, site) = (site.kind, Arc::new(CurrentSite::new(daemon.clone(), ends, site)));

    // Each request of plain HTTP can name another site, so only an address rule leaves it unread.
    let is_opened = kind == RouteKind::Inspected
        || (kind == RouteKind::Named && matches!(opening, Opening::Http(_)));
    let carry = async {
        match is_opened {
            true => open(context, stream, first_bytes, &opening, ends, site.clone()).await,
            false => pass_on(context, &mut stream, &first_bytes, &site.get()).await,
        }
    };
    let is_tls = matches!(opening, Opening::Tls(_));
    let may_go_on =
        |now| is_opened || now == RouteKind::Unchecked || (now == RouteKind::Named && is_tls);
    tokio::select! {
        carried = carry => carried,
        () = site.until_forbidden(may_go_on) => anyhow::bail!("the policy no longer allows it"),
    }
}

async fn read_opening(
    context: &Context,
    stream: &mut TcpStream,
    ends: Ends,
    bytes: &mut Vec<u8>,
) -> io::Result<Opening> {
    let needs_no_name = async {
        sleep(GREETING_DELAY).await;
        Site::ask(&context.daemon, ends, None, true).await.is_ok()
    };
    tokio::select! {
        opening = Opening::read(stream, ends.server.port(), bytes) => opening,
        true = needs_no_name => Ok(Opening::Nameless),
    }
}

async fn pass_on(
    context: &Context,
    stream: &mut TcpStream,
    first_bytes: &[u8],
    site: &Site,
) -> Result<()> {
    let mut server = site.server.connect(context).await?;
    server.write_all(first_bytes).await?;
    io::copy_bidirectional_with_sizes(stream, &mut server, READ_BUFFER_BYTES, READ_BUFFER_BYTES)
        .await?;
    // Only a connection that both ends have closed ends without a reset.
    Ok(set_socket_linger(stream, None)?)
}

async fn open(
    context: &Arc<Context>,
    stream: TcpStream,
    first_bytes: Vec<u8>,
    opening: &Opening,
    ends: Ends,
    site: Arc<CurrentSite>,
) -> Result<()> {
    // HTTP's own framing shows the client an answer that was cut.
    set_socket_linger(&stream, None)?;
    let (reader, writer) = stream.into_split();
    let reader =
        Cursor::new(first_bytes).chain(BufReader::with_capacity(READ_BUFFER_BYTES, reader));
    let stream = io::join(reader, writer);

    let (tasks, _cancel_tasks) = Tasks::new();
    let exchanges =
        |tls_name| Arc::new(Exchanges::new(context.clone(), ends, tls_name, site, tasks.clone()));
    let Opening::Tls(name) = opening else { return serve_http1(stream, exchanges(None)).await };
    let stream = timeout(IDLE_TIMEOUT, context.acceptor(name).await?.accept(stream)).await??;
    match stream.get_ref().1.alpn_protocol() {
        Some(HTTP_2) => serve_http2(stream, exchanges(Some(name.clone())), tasks.clone()).await,
        _ => serve_http1(stream, exchanges(Some(name.clone()))).await,
    }
}

async fn serve_http1(stream: impl Stream + 'static, exchanges: Arc<Exchanges>) -> Result<()> {
    let (mut framing, watched) = (FramingWatch::default(), exchanges.clone());
    let stream = InspectReader::new(stream, move |bytes| {
        watched.had_both_lengths.fetch_or(framing.finds_both(bytes), Ordering::Relaxed);
    });
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(exchanges.respond(request).await) });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES);
    server.preserve_header_case(true).auto_date_header(false);
    server.serve_connection(TokioIo::new(stream), service).with_upgrades().await?;
    exchanges.carry_websocket().await;
    Ok(())
}

async fn serve_http2(
    stream: impl Stream + 'static,
    exchanges: Arc<Exchanges>,
    tasks: Tasks,
) -> Result<()> {
    let service = service_fn(move |request| {
        let exchanges = exchanges.clone();
        async move { Ok::<_, Infallible>(exchanges.respond(request).await) }
    });
    let mut server = http2::Builder::new(tasks);
    server.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    server.max_send_buf_size(READ_BUFFER_BYTES).auto_date_header(false);
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}
