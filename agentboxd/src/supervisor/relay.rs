//! The relay of an adopted container: an unprivileged `agentboxctl relay` that takes its notices, as
//! the holder of any other sandbox does.

use std::{
    env,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use agentbox_api::{Error, Notice, OBJECT_PATH};
use anyhow::{Context, Result, bail};
use nix::unistd::User;
use tokio::{process::Command, time::sleep};
use zbus::{
    Guid,
    connection::{AuthMechanism, Builder},
};

use super::{
    inspection::{InspectionInterface, listeners},
    ports,
};
use crate::{dns::DnsContext, sandbox::Sandbox};

/// Owns no file and is in no group. The package makes it; `nobody` stands in without it.
const USER: &str = "agentbox-relay";
const NOBODY: u32 = 65534;
const RETRY: Duration = Duration::from_secs(5);

/// The two D-Bus methods that a relay may call besides a broker's. They apply to its own sandbox, whichever it names.
struct RelayInterface(Arc<Sandbox>);

#[zbus::interface(name = "org.agentbox.Daemon1")]
impl RelayInterface {
    async fn next_notice(&self, _sandbox: &str) -> Result<Notice, Error> {
        self.0.next_notice().await
    }

    async fn dial(&self, _sandbox: &str, port: u16) -> Result<zbus::OwnedFd, Error> {
        Ok(ports::dial(&self.0, port).await?.into())
    }
}

/// Runs the relay until this future is dropped.
pub async fn keep_running(sandbox: Arc<Sandbox>, dns: Arc<DnsContext>) {
    let mut level = log::Level::Warn;
    loop {
        if let Err(error) = run(&sandbox, &dns).await {
            log::log!(level, "{} is not told of its denials: {error:#}", sandbox.name);
            level = log::Level::Debug;
        }
        sleep(RETRY).await;
        // Those that the last relay had have closed with it.
        if let Err(error) = listeners::open(&sandbox) {
            log::debug!("{}: {error:#}", sandbox.name);
        }
    }
}

async fn run(sandbox: &Arc<Sandbox>, dns: &Arc<DnsContext>) -> Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let user = User::from_name(USER).ok().flatten();
    let (uid, gid) = user.map_or((NOBODY, NOBODY), |user| (user.uid.as_raw(), user.gid.as_raw()));
    let mut relay = Command::new(program())
        .args(["relay", sandbox.id.as_str()])
        .env_clear()
        .current_dir("/")
        .uid(uid)
        .gid(gid)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run agentboxctl")?;
    let interface = RelayInterface(sandbox.clone());
    let builder = Builder::unix_stream(ours).server(Guid::generate()).p2p();
    let builder = builder.auth_mechanism(AuthMechanism::Anonymous).serve_at(OBJECT_PATH, interface);
    let own = sandbox.clone();
    let inspection = InspectionInterface::new(dns.clone(), move |_| Ok(own.clone()));
    let _connection = builder.serve_at(OBJECT_PATH, inspection).build().await?;
    bail!("the relay ended ({})", relay.wait().await?)
}

/// Beside the daemon, else where a package puts it.
fn program() -> PathBuf {
    let beside = env::current_exe().map(|daemon| daemon.with_file_name("agentboxctl"));
    let places = beside.into_iter().chain(["/usr/local/bin/agentboxctl".into()]);
    places.into_iter().find(|path| path.exists()).unwrap_or("/usr/bin/agentboxctl".into())
}
