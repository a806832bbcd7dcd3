//! Hiding a path, or making it read-only, in a sandbox that already has its mounts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agentbox_api::{Backend, Mask};
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    host::{
        capabilities,
        mntns::{MntNs, Outcome},
        process::Process,
    },
    sandbox::{Masks, Sandbox},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A hung file system keeps its thread, even after the sandbox has gone.
const THREADS_PER_USER: usize = 16;
/// A workload that moves a masked file's folder takes the mount along, so paths do not bound mounts.
const MAX_MOUNTS: usize = 16_384;
const COUNT_INTERVAL: usize = 256;
const TOO_MANY: &str = "the sandbox has too many hidden paths; redact their folders instead";

static THREADS: Mutex<BTreeMap<u32, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());

/// For each of `new`, whether it needed a mount.
pub async fn add(sandbox: &Sandbox, new: Vec<Mask>) -> Result<Vec<bool>> {
    ensure!(!sandbox.is_adopted(), "a labelled container's mounts are its engine's");
    ensure!(
        capabilities::has_sys_chroot(),
        "agentboxd cannot hide files without CAP_SYS_CHROOT; start it with the unit of this release"
    );
    let mut masks = sandbox.masks.lock().await;
    let init = sandbox.record.lock().init;
    if !masks.has_room_for(&new) {
        place_all(sandbox, &mut masks, init).await?;
        ensure!(masks.has_room_for(&new), TOO_MANY);
    }
    masks.wanted.extend(new.iter().cloned());
    place(sandbox, &mut masks, init, new).await
}

/// Places every mask in the namespace of `init`, and forgets those whose paths have gone.
pub(super) async fn place_all(
    sandbox: &Sandbox,
    masks: &mut Masks,
    init: Option<Process>,
) -> Result<()> {
    let all = masks.wanted.iter().cloned().collect();
    place(sandbox, masks, init, all).await.map(drop)
}

async fn place(
    sandbox: &Sandbox,
    masks: &mut Masks,
    init: Option<Process>,
    batch: Vec<Mask>,
) -> Result<Vec<bool>> {
    // Under gVisor the workload's files are those that the gofer sees.
    let gvisor = sandbox.record.lock().gvisor;
    let init = init.map(|init| gvisor.filter(|_| init.is_alive()).map_or(init, |it| it.gofer));
    let namespace = init.filter(|_| !batch.is_empty()).map(MntNs::of).transpose()?.flatten();
    let Some((init, namespace)) = init.zip(namespace) else { return Ok(vec![false; batch.len()]) };
    // Any child of the holder can become a native sandbox's init. A container's is the engine's.
    let is_own = sandbox.backend == Backend::Container || namespace.is_owned_by(sandbox.owner)?;
    ensure!(
        is_own && !namespace.is_outside(sandbox.holder)?,
        "the sandbox has no mount namespace of its own, so nothing is mounted for it"
    );
    if masks.uncounted >= COUNT_INTERVAL {
        let mounts = init.read("mountinfo")?.iter().filter(|&&byte| byte == b'\n').count();
        ensure!(mounts <= MAX_MOUNTS, TOO_MANY);
        masks.uncounted = 0;
    }

    let new_limit = || Arc::new(Semaphore::new(THREADS_PER_USER));
    let threads = THREADS.lock().entry(sandbox.owner).or_insert_with(new_limit).clone();
    let covered = async {
        let permit = threads.acquire_owned().await?;
        let user = gvisor.filter(|it| it.is_remapped).map_or(sandbox.holder, |it| it.gofer);
        let root = gvisor.map(|it| it.gofer.root()).transpose()?.unwrap_or_default();
        let rooted = |it: &Mask| Mask { folder: [&root[..], &it.folder].concat(), ..it.clone() };
        namespace.cover(batch.iter().map(rooted).collect(), user.status()?, permit).await
    };
    let hung = || format!("the workspace's file system did not answer within {TIMEOUT:?}");
    let outcomes = timeout(TIMEOUT, covered).await.ok().with_context(hung)??;
    for (mask, outcome) in batch.iter().zip(&outcomes) {
        match outcome {
            Outcome::Mounted => masks.uncounted += 1,
            Outcome::Missing => drop(masks.wanted.remove(mask)),
            Outcome::AlreadyCovered => {}
        }
    }
    Ok(outcomes.into_iter().map(|outcome| outcome == Outcome::Mounted).collect())
}
