//! The files that a tenant's sessions share, and their quota.

use std::{
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use agentbox_sandbox::{Confinement, Mount, Spec, Volume, Workload};
use serde::{Deserialize, Serialize};
use tokio::{
    fs::{self, DirBuilder},
    task::spawn_blocking,
    time::sleep,
};
use walkdir::WalkDir;

use super::live::OUTPUTS;
use crate::{
    error::{Error, Result},
    owner::{Owner, check_name},
    template::WORKSPACE,
};

/// Each folder of a tenant's, and where a sandbox has it.
const PARTS: [(&str, &str); 2] = [("workspace", WORKSPACE), ("outputs", OUTPUTS)];

pub struct Tenant {
    pub allowance: Allowance,
    folder: PathBuf,
    /// When it was last measured.
    size: u64,
    /// What the whole disk has grown by since then.
    growth: u64,
    last_free: u64,
}

/// What holds for the whole of one session.
#[derive(Serialize, Deserialize)]
pub struct Allowance {
    /// Relative to the storage.
    folder: PathBuf,
    /// The most that it may hold.
    limit: u64,
}

impl Tenant {
    pub async fn open(storage: &Path, owner: &Owner, id: &str, quota: u64) -> Result<Self> {
        check_name("tenant_id", id).map_err(Error::Invalid)?;
        let inside = owner.key().map_or(id.into(), |key| Path::new(".keys").join(key).join(id));
        let folder = storage.join(&inside);
        for (part, _) in PARTS {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part)).await?;
        }
        let (last_free, size) = (free_space(folder.clone()).await, size_of(folder).await);
        // One that is past its quota needs a session in which to delete.
        let allowance = Allowance { folder: inside, limit: quota.max(size) };
        Ok(Self { size, growth: 0, last_free, ..Self::resume(storage, allowance) })
    }

    /// That of a running session. It is measured at the first check.
    pub fn resume(storage: &Path, allowance: Allowance) -> Self {
        let folder = storage.join(&allowance.folder);
        Self { allowance, last_free: 0, folder, size: 0, growth: u64::MAX }
    }

    pub fn mount_in(&self, workload: &mut Workload) {
        remove_scratch(workload);
        (workload.workspace, workload.workspace_writable) = (self.folder.join("workspace"), true);
        workload.mounts.push(Mount {
            source: self.folder.join("outputs"),
            target: OUTPUTS.into(),
            read_only: false,
        });
    }

    /// `claim` is the volume that has the storage.
    pub async fn mount_in_pod(&self, claim: &str, spec: &mut Spec) -> Result<()> {
        let Confinement::Pod(pod) = &mut spec.confinement else { return Ok(()) };
        remove_scratch(&mut spec.workload);
        let inside = &self.allowance.folder;
        pod.account = Some(inside.display().to_string());
        for (part, target) in PARTS {
            // The pod's user is not ours, and no other pod has these folders.
            fs::set_permissions(self.folder.join(part), Permissions::from_mode(0o777)).await?;
            pod.volumes.push(Volume {
                claim: claim.into(),
                folder: inside.join(part),
                target: target.into(),
            });
        }
        // On NFS the node's root has no more rights than anyone else, and must get there.
        for above in self.folder.ancestors().take(inside.iter().count()) {
            fs::set_permissions(above, Permissions::from_mode(0o711)).await?;
        }
        Ok(())
    }

    /// Returns once it has grown past its quota.
    pub async fn overflow(mut self, interval: Duration) {
        while !self.is_past_quota().await {
            sleep(interval).await;
        }
    }

    /// It is measured only when the whole disk has grown by enough for that.
    async fn is_past_quota(&mut self) -> bool {
        let (free, limit) = (free_space(self.folder.clone()).await, self.allowance.limit);
        self.growth = self.growth.saturating_add(self.last_free.saturating_sub(free));
        self.last_free = free;
        if self.growth > limit.saturating_sub(self.size) {
            (self.size, self.growth) = (size_of(self.folder.clone()).await, 0);
        }
        self.size > limit
    }
}

fn remove_scratch(workload: &mut Workload) {
    workload.scratch.retain(|it| PARTS.iter().all(|(_, own)| it.target != Path::new(own)));
}

async fn free_space(folder: PathBuf) -> u64 {
    let disk = spawn_blocking(move || rustix::fs::statvfs(folder)).await;
    disk.ok().and_then(Result::ok).map_or(0, |it| it.f_bfree.saturating_mul(it.f_frsize))
}

async fn size_of(folder: PathBuf) -> u64 {
    let sizes = WalkDir::new(folder).into_iter().flatten().filter_map(|it| it.metadata().ok());
    let share =
        |it: std::fs::Metadata| it.blocks() * 512 / if it.is_dir() { 1 } else { it.nlink().max(1) };
    spawn_blocking(move || sizes.map(share).sum()).await.unwrap_or(0)
}
