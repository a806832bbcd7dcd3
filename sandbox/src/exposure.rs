//! Refuses a workspace or a mount through which a sandbox would get out.

use std::{
    fs::Metadata,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use agentbox_api::paths;
use rustix::process::getuid;

use crate::{
    caller::Caller,
    error::{Error, Result},
    route::Route,
    workload::Workload,
};

const ENGINE: &str = "a container engine's socket, and so control of this machine";
const DAEMON: &str = "the daemon's socket or records";
const OWN: &str = "agentbox's own files";
const KERNEL: &str = "the kernel's controls";
const RUN: &str = "/run";

/// Refused even while absent, since an engine may start later.
const ENGINES: [&str; 7] = [
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/docker",
    "/run/podman",
    "/run/containerd",
    "/run/crio",
    "/run/snap.docker",
];

/// Fails if the workspace or a mount holds an engine's socket, agentbox's own files or the like.
/// [`Session::start`](crate::Session::start) checks this too, unless it is forced.
pub fn check_exposure(workload: &Workload, caller: &Caller) -> Result<()> {
    let real = |path: PathBuf| Route::of(&path).map_or(path, |route| route.end);
    let runtime = caller.variable("XDG_RUNTIME_DIR").map(PathBuf::from);
    let engines =
        Vec::from_iter(engines(caller, runtime.as_deref()).map(|path| (real(path), ENGINE)));
    // agentbox's other folders are protected inside a workspace, or are no place for one.
    refuse("the workspace", &workload.workspace, engines.iter())?;

    let mut secret = engines;
    secret.extend([paths::RUN_DIR, paths::STATE_DIR, paths::LOG_DIR].map(|p| (p.into(), DAEMON)));
    secret.push((real(caller.state_folder()?), OWN));
    let mut fixed = vec![(real(caller.config_folder()?), OWN), ("/etc/agentbox".into(), OWN)];
    fixed.extend(["/proc", "/sys"].map(|path| (path.into(), KERNEL)));
    let inside = |paths: &[PathBuf], what| -> Vec<_> {
        paths.iter().map(|path| (workload.workspace.join(path), what)).collect()
    };
    secret.extend(inside(&workload.redacted, "a redacted path"));
    fixed.extend(inside(&workload.protected, "a protected path"));

    for mount in &workload.mounts {
        let fixed = fixed.iter().filter(|_| !mount.read_only);
        refuse("the mount of", &mount.source, secret.iter().chain(fixed))?;
    }
    Ok(())
}

/// Under gVisor a server sees root as its caller, so the system bus, for one, would obey the sandbox.
pub(crate) fn check_sockets_for_gvisor(workload: &Workload) -> Result<()> {
    let is_of_system = |source: &Path| {
        let is_users = ["/run/user", "/run/media"].iter().any(|it| source.starts_with(it));
        let is_others_socket =
            |it: Metadata| it.file_type().is_socket() && it.uid() != getuid().as_raw();
        Path::new(RUN).starts_with(source)
            || source.starts_with(RUN) && !is_users && !source.is_file()
            || source.metadata().is_ok_and(is_others_socket)
    };
    let mut sources = workload.mounts.iter().map(|mount| &mount.source);
    sources.find(|it| is_of_system(&it.canonicalize().unwrap_or(it.into()))).map_or(Ok(()), |source| {
        Err(Error::Invalid(format!(
            "the mount of {source:?} may hold a service's socket, to which gVisor would connect as \
             root; leave it out, or accept that with --force"
        )))
    })
}

/// Fails if a mount would let the sandbox write to one of the host's git directories.
pub fn check_git_directories(workload: &Workload, folders: &[PathBuf]) -> Result<()> {
    let places =
        Vec::from_iter(folders.iter().map(|it| (it.clone(), "a repository's hooks and settings")));
    let mut writable = workload.mounts.iter().filter(|mount| !mount.read_only);
    writable.try_for_each(|mount| refuse("the mount of", &mount.source, places.iter()))
}

fn engines(caller: &Caller, runtime: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|variable| {
        Some(PathBuf::from(caller.text(variable)?.strip_prefix("unix://")?))
    });
    let rootless =
        runtime.into_iter().flat_map(|dir| [dir.join("docker.sock"), dir.join("podman")]);
    let desktop = caller.home().into_iter().flat_map(|home| {
        [home.join(".docker/run/docker.sock"), home.join(".docker/desktop/docker.sock")]
    });
    let desktop = desktop.filter(|socket| socket.exists());
    ENGINES.map(PathBuf::from).into_iter().chain(named).chain(rootless).chain(desktop)
}

fn refuse<'a>(
    role: &str,
    source: &Path,
    mut places: impl Iterator<Item = &'a (PathBuf, &'a str)>,
) -> Result<()> {
    let socket = |path: &Path| {
        let metadata = path.metadata().ok().filter(|found| found.file_type().is_socket())?;
        Some((metadata.dev(), metadata.ino()))
    };
    let own = socket(source);
    let exposed = places.find(|(place, _)| {
        place.starts_with(source)
            || source.starts_with(place)
            || own.is_some() && own == socket(place)
    });
    if let Some((place, what)) = exposed {
        return Err(Error::Invalid(format!(
            "{role} {source:?} would give the sandbox {what} ({place:?}); \
             choose a narrower path, or accept that with --force"
        )));
    }
    Ok(())
}
