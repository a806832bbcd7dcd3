//! The gate: the check at each start of a sandbox. Its first process connects to `gate.sock`, and
//! runs nothing until the daemon has answered `armed`. Any other answer says why it must not run.

use std::{
    fs::{self, Permissions},
    io::IoSlice,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    sync::Arc,
    time::Duration,
};

use agentbox_api::{Backend, SandboxId};
use anyhow::{Context, Result, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::net::{UnixListener, UnixStream};

use super::{arming::Arming, gvisor, init, inspection::ca, masks, mount_sources, time_limit};
use crate::{
    host::{files, process::Process},
    sandbox::Sandbox,
    store::paths,
};

/// The pause after each caller, so that a workload that floods the socket holds up only itself.
const PAUSE: Duration = Duration::from_millis(10);

pub fn listen(id: &SandboxId) -> Result<UnixListener> {
    let path = paths::view_dir(id).join("gate.sock");
    files::or_absent(fs::remove_file(&path))?;
    let listener = UnixListener::bind(&path).context("cannot open the gate's socket")?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Answers one caller at a time.
pub async fn serve(arming: Arming, sandbox: Arc<Sandbox>, listener: UnixListener) {
    loop {
        if let Ok((mut peer, _)) = listener.accept().await {
            match check(&arming, &sandbox, &mut peer).await {
                Ok(init_listener) => send(&peer, "armed", init_listener),
                Err(error) => send(&peer, &format!("{error:#}"), None),
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Returns the listener of `init.sock` if the caller is the sandbox's init, or under gVisor its link.
async fn check(
    arming: &Arming,
    sandbox: &Arc<Sandbox>,
    peer: &mut UnixStream,
) -> Result<Option<OwnedFd>> {
    let pid = peer.peer_cred()?.pid().context("the gate has no pid")?;
    let process =
        Process::find(pid as u32).context("agentboxd cannot see the sandbox's processes")?;
    ensure!(
        sandbox.cgroup.contains(process),
        "it is not in the sandbox's cgroup, so its policy could not be enforced"
    );
    // There the runtime has armed it, and `process` is the gofer, whose root is the workload's.
    let is_gvisor = gvisor::link::admits(sandbox, process, peer).await?;
    if sandbox.backend == Backend::Container && !is_gvisor {
        arming.arm_at_gate(sandbox, process).await?;
    }
    mount_sources::check(sandbox, process)?;
    let mut wanted = sandbox.masks.lock().await;
    if !sandbox.record.lock().init.is_some_and(Process::is_alive) {
        masks::place_all(sandbox, &mut wanted, Some(process)).await?;
    }
    ca::install(sandbox, process, "").await?;
    time_limit::start(sandbox, process);
    if is_gvisor {
        return gvisor::link::open(sandbox).map(Some);
    }
    init::register(sandbox, process)
}

fn send(peer: &UnixStream, answer: &str, listener: Option<OwnedFd>) {
    let rights = listener.as_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if rights.is_some() {
        control.push(SendAncillaryMessage::ScmRights(rights.as_slice()));
    }
    // A new socket has room, though tokio may not have noticed yet. The peer may have gone.
    let _ = sendmsg(peer, &[IoSlice::new(answer.as_bytes())], &mut control, SendFlags::NOSIGNAL);
}
