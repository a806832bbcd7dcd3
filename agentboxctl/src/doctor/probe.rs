//! Proves that the firewall holds: a native sandbox dials two listeners of ours on loopback, of
//! which its policy lists one.

use std::{
    env,
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use agentbox_api::{Backend, Lease, Request};
use anyhow::{Context, Result, ensure};

use super::Finding::{self, Broken, Fine, Limited};
use crate::{
    daemon::{self, Daemon},
    native::{self, sockets},
    run::{Resources, Seccomp, Workload},
};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    ports: Vec<u16>,
}

/// The sandbox's part. The listeners are the judges of what got through.
pub fn dial(args: &Args) -> u8 {
    for &port in &args.ports {
        let _ =
            TcpStream::connect_timeout(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)), PATIENCE);
    }
    0
}

pub async fn run(daemon: &Daemon) -> Vec<(&'static str, Finding)> {
    match prove(daemon).await {
        Ok(lease) => vec![
            (
                "firewall",
                Fine("a sandbox reached the listed port, and not the unlisted one".into()),
            ),
            ("Unix sockets", unix_sockets(&lease)),
        ],
        Err(error) => vec![("firewall", Broken(format!("{error:#}")))],
    }
}

fn unix_sockets(lease: &Lease) -> Finding {
    if sockets::sandbox_scope().is_none() && !lease.closes_abstract_sockets {
        Broken(
            "abstract ones cannot be closed; install Linux 6.12, add bpf to the boot option lsm=, \
             or use --image"
                .into(),
        )
    } else if sockets::can_close_paths() {
        Fine("the host's are closed to native sandboxes".into())
    } else {
        Limited(
            "--view blacklist may not hide those that are bound after its start; use the default \
             view, or a kernel with Landlock ABI 9"
                .into(),
        )
    }
}

async fn prove(daemon: &Daemon) -> Result<Lease> {
    let listen = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        std::io::Result::Ok((listener.local_addr()?.port().to_string(), listener))
    };
    let no_loopback = "cannot listen on 127.0.0.1; run `sudo ip link set lo up`";
    let (listed_port, listed) = listen().context(no_loopback)?;
    let (unlisted_port, unlisted) = listen().context(no_loopback)?;

    let folder = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let request = Request {
        broker: None,
        name: None,
        policy: format!("network:\n  allow: [\"host:{listed_port}\"]\n"),
        backend: Backend::Native,
        engine_resolver: None,
        memory: None,
        cpus: None,
        pids: None,
    };
    let program = env::current_exe()?.into();
    let workload = Workload {
        command: vec![program, "dial".into(), listed_port.into(), unlisted_port.into()],
        workspace: folder.path().canonicalize()?,
        environment: Default::default(),
        detached: false,
        workspace_writable: false,
        mounts: Vec::new(),
        protected: Vec::new(),
        redacted: Vec::new(),
        home: None,
        resources: Resources::default(),
        tty: None,
        seccomp: Seccomp::Allowlist,
    };
    // Those are reported apart, and the workload is our own.
    let options = native::Options { allow_abstract_sockets: true, ..Default::default() };

    let lease = daemon.create(&request).await.map_err(daemon::explain)?;
    let status = native::run(&options, &workload, daemon, &lease, async { Ok(()) }, || ()).await;
    daemon.remove(lease.id.as_str()).await.map_err(daemon::explain)?;
    let status = status?;
    ensure!(status == 0, "the probe ended with status {status}; see its message above");

    let is_untouched =
        |listener: TcpListener| listener.accept().is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
    ensure!(
        is_untouched(unlisted),
        "a sandbox reached a port that its policy denies; run no agent here, restart agentboxd \
         and read its log"
    );
    ensure!(
        !is_untouched(listed),
        "a sandbox could not reach a port that its policy allows; check that the host's firewall \
         passes loopback, and read agentboxd's log"
    );
    Ok(lease)
}
