//! The host's view of the disk: the machine's programs read-only, and the rest in memory.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::cgroups::hierarchies;
use super::{Contents, Plan, binaries};
use crate::paths::{CLUSTER_FILES, LAB_FILES, SERVICE_CLIENTS, cargo_home};

const CGROUPS: &str = "/sys/fs/cgroup";
const EMPTIED: [(&str, &str); 7] = [
    ("/dev/shm", "mode=1777"),
    ("/home", "mode=755"),
    ("/root", "mode=700"),
    ("/tmp", "mode=1777"),
    ("/var/lib", "mode=755"),
    ("/var/log", "mode=755"),
    ("/var/tmp", "mode=1777"),
];

/// Returns the path at which the plan's program can still be reached afterwards.
pub(super) fn set_up(plan: &Plan) -> Result<PathBuf> {
    change("/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    let files = Path::new(LAB_FILES);
    fresh("tmpfs", "/run", "mode=755")?;
    fs::create_dir(files)?;

    // The checkout may lie in a folder that is about to be hidden.
    let program = files.join("program");
    File::create(&program)?;
    bind(&plan.program, &program)?;
    fs::create_dir(files.join("assets"))?;
    bind(&plan.assets, files.join("assets"))?;
    install_programs(&plan.assets)?;
    lend_toolchain()?;
    lend_service_clients(&plan.assets.with_file_name("clients"))?;
    match plan.contents {
        Contents::Checkout => lend_checkout()?,
        Contents::Cluster => lend_cluster(&plan.assets.with_file_name("kubernetes"))?,
        Contents::Product | Contents::Clients => {}
    }

    for (folder, mode) in EMPTIED {
        fresh("tmpfs", folder, mode)?;
    }
    overlay_etc()?;
    replace_sys()?;
    fresh("proc", "/proc", "")?;
    change("/", MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)?;
    // As under systemd. The mounts were private in between, so they have no peer on the machine.
    change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)?;
    Ok(program)
}

/// Fills `/usr/local/bin`, which ordinary users and native sandboxes can both see.
fn install_programs(assets: &Path) -> Result<()> {
    let local = Path::new(LAB_FILES).join("local");
    fs::create_dir_all(local.join("bin"))?;
    let clients = fs::read_dir(assets.join("bin")).into_iter().flatten().flatten();
    let product = fs::read_dir(binaries()?)?.flatten().filter(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with("agentbox")
            && !name.contains('.')
            && !["agentbox-lab", "agentbox-bench"].contains(&name.as_str())
    });
    for entry in clients.chain(product) {
        let copy = local.join("bin").join(entry.file_name());
        fs::copy(entry.path(), &copy).with_context(|| format!("copying to {}", copy.display()))?;
        fs::set_permissions(copy, Permissions::from_mode(0o755))?;
    }
    bind(local, "/usr/local")
}

/// Shows the toolchain that built the lab, which mostly lies in a home folder, off the path.
fn lend_toolchain() -> Result<()> {
    let target = "/usr/local/rust";
    fs::create_dir(target)?;
    // A virtual machine has none.
    let Some(toolchain) = Path::new(env!("CARGO")).ancestors().nth(2).filter(|path| path.exists())
    else {
        return Ok(());
    };
    bind_read_only(toolchain, target)
}

/// Only `make lab-assets` builds these, and only their own tests need them.
fn lend_service_clients(built: &Path) -> Result<()> {
    if !built.exists() {
        return Ok(());
    }
    fs::create_dir(SERVICE_CLIENTS)?;
    bind_read_only(built, SERVICE_CLIENTS)
}

/// Shows the sources, their build and the downloaded crates, but not cargo's credentials.
fn lend_checkout() -> Result<()> {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let registry = cargo_home().join("registry");
    for (source, name) in [(sources, "sources"), (binaries()?, "built"), (registry, "registry")] {
        let target = format!("{LAB_FILES}/checkout/{name}");
        fs::create_dir_all(&target)?;
        bind_read_only(source, &target)?;
    }
    Ok(())
}

fn lend_cluster(programs: &Path) -> Result<()> {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (source, name) in [
        (tests.join("cluster"), "scripts"),
        (programs.to_owned(), "kubernetes"),
        (tests.join("../kubernetes"), "manifests"),
    ] {
        let target = format!("{CLUSTER_FILES}/{name}");
        fs::create_dir_all(&target)?;
        bind_read_only(source, &target)?;
    }
    Ok(())
}

fn overlay_etc() -> Result<()> {
    let (upper, work) = (format!("{LAB_FILES}/etc"), format!("{LAB_FILES}/etc-work"));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    fresh("overlay", "/etc", &format!("lowerdir=/etc,upperdir={upper},workdir={work}"))
}

/// Mounts a `/sys` that shows the host's own interfaces and cgroups, laid out like the machine's.
fn replace_sys() -> Result<()> {
    let hierarchies = hierarchies()?;
    let aliases: Vec<_> = fs::read_dir(CGROUPS)?
        .flatten()
        .filter_map(|entry| Some((fs::read_link(entry.path()).ok()?, entry.path())))
        .collect();

    // Mounts that are merely covered stay in mountinfo, where the engine and the daemon look.
    umount2("/sys", MntFlags::MNT_DETACH)?;
    fresh("sysfs", "/sys", "")?;
    if hierarchies[0].mount_point != Path::new(CGROUPS) {
        fresh("tmpfs", CGROUPS, "mode=755")?;
    }
    for hierarchy in hierarchies {
        fs::create_dir_all(&hierarchy.mount_point)?;
        match &hierarchy.controllers {
            Some(controllers) => fresh("cgroup", &hierarchy.mount_point, controllers)?,
            None => fresh("cgroup2", &hierarchy.mount_point, "")?,
        }
    }
    for (target, alias) in aliases {
        symlink(target, alias)?;
    }
    Ok(())
}

fn fresh(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("mounting {kind} on {}", target.display()))
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let source = source.as_ref();
    mount(Some(source), target.as_ref(), None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("binding {}", source.display()))
}

fn bind_read_only(source: impl AsRef<Path>, target: &str) -> Result<()> {
    bind(source, target)?;
    change(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)
}

fn change(target: &str, flags: MsFlags) -> Result<()> {
    mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("setting {flags:?} on {target}"))
}
