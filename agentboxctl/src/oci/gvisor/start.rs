//! The runtime's `start` under gVisor: the daemon arms the container before runsc is told to go on.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use agentbox_api::{
    Adoption,
    gvisor::{Network, Setup},
};
use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{
    note::{Note, read_pid},
    translator,
};
use crate::{
    daemon,
    oci::{TIMEOUT, docker::Folder, runc::RuncCall, spec::Spec, trust},
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// False if we did not set this container up, and so have not started it.
pub async fn start(call: &RuncCall, id: &str) -> Result<bool> {
    let Some(note) = Note::load(id)? else { return Ok(false) };
    let (spec, pid) = (Spec::read(&note.bundle)?, read_pid(&note.pid_file)?);
    let resolv_conf = note.resolv_conf.as_deref().map(text).unwrap_or_default();
    let mut sentry = pid;
    if note.network == Network::Netstack {
        sentry = read_pid(&note.sentry_file())?;
        translator::configure(sentry, pid)?;
        fs::write(note.resolv_conf_copy(), translator::resolv_conf(&resolv_conf))?;
    }
    let setup = Setup {
        network: note.network,
        sentry,
        stderr: note.stderr.as_deref().map_or(Some(2), |link| descriptor(sentry, link)),
        is_remapped: note.is_remapped,
        resolv_conf,
        hosts: note.hosts.as_deref().map(text).unwrap_or_default(),
    };
    let (name, policy) =
        Folder::find(id, &spec)?.labelled()?.map(|it| (it.name, it.policy)).unzip();
    let adoption = Adoption {
        container: id.into(),
        name: name.flatten(),
        policy: policy.unwrap_or_default(),
        pid,
        root: None,
        // On its own stack, gVisor's kernel keeps none on the host.
        capabilities: if note.network == Network::Netstack {
            Some(Vec::new())
        } else {
            spec.capabilities()
        },
        view: trust::view(&spec),
        trusted_files: trust::replaced_files(&spec),
        gvisor: Some(setup),
        pod: None,
    };
    let armed = async { daemon::connect().await?.adopt(&adoption).await.map_err(daemon::explain) };
    let armed = timeout(TIMEOUT, armed).await.context("agentboxd did not answer; see its log");
    armed.flatten().context("the container cannot run unconfined")?;
    note.configure(call).finish().map(|()| true)
}

/// A file that is missing, or is no regular file, reads as an empty one.
fn text(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    }
    // D-Bus carries no NUL in a text.
    String::from_utf8_lossy(&bytes).replace('\0', "")
}

/// The number under which a process has the file that `link` names.
fn descriptor(pid: u32, link: &Path) -> Option<i32> {
    let mut entries = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let entry = entries.find(|it| fs::read_link(it.path()).is_ok_and(|it| it == link))?;
    entry.file_name().to_str()?.parse().ok()
}
