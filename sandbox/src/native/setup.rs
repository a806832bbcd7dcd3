//! A native sandbox, in the terms that its init takes.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use agentbox_api::{Lease, paths};
use agentbox_init::{Landlock, Mount, MountKind, Setup};
use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::process::getuid;

use super::{
    caches::Caches,
    options::{Native, View},
    rehide::Covered,
    view::{self, Entry, Kind},
};
use crate::{
    caller::Caller,
    error::{Error, Result},
    placement::Placement,
    seccomp::Filter,
    workload::{Seccomp, Workload},
};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];
/// The parts of `/proc` through which uid 0 commands the kernel even without capabilities.
const KERNEL_CONTROLS: [&str; 7] = ["acpi", "bus", "fs", "irq", "scsi", "sys", "sysrq-trigger"];

pub struct Plan {
    pub options: Native,
    pub workload: Workload,
    pub placement: Placement,
    pub caller: Caller,
    pub lease: Lease,
    /// The caller's terminal, if it is shared. Without a path inside, `ttyname` would fail.
    pub console: Option<OsString>,
}

impl Plan {
    /// Reads the host's disk, and so blocks.
    pub fn into_setup(self) -> Result<(Setup, Option<Caches>, Vec<Covered>)> {
        let Self { options, workload, placement, caller, lease, console } = self;
        let has_scopes = strict().scope(Scope::AbstractUnixSocket | Scope::Signal).is_ok();
        if !(has_scopes || lease.closes_abstract_sockets || options.allow_abstract_sockets) {
            return Err(Error::Invalid(
                "this kernel has no Landlock scopes (Linux 6.12), BPF LSM or usable BPF tracing, \
                 so a native sandbox could reach the host's abstract Unix sockets; use --image, or \
                 accept that with --allow-abstract-sockets"
                    .into(),
            ));
        }
        let filter = filter(&workload.seccomp)?;
        // A run that may not change the project must not change what its next run executes.
        let name = options.caches.as_ref();
        let name = name.filter(|_| workload.home.is_none() && workload.workspace_writable);
        let caches =
            name.map(|name| Caches::open(name, &caller)).transpose().map_err(Error::invalid)?;
        let cache_folder = caches.as_ref().map(|it| &*it.folder);
        let layout = view::lay_out(&options, &workload, &placement, &caller, cache_folder)
            .map_err(Error::invalid)?;

        let mut variables = workload.environment;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        variables.entry("HOME".into()).or_insert_with(|| text(&layout.home));
        for (name, value) in layout.variables {
            variables.entry(name).or_insert(value);
        }
        variables.insert("PATH".into(), layout.search_path);
        variables.insert("PWD".into(), text(&placement.start));

        let sources =
            Sources { required: layout.writable, empty: real(paths::EMPTY_FILE)?, console };
        let mut mounts = Vec::new();
        layout.entries.into_iter().for_each(|entry| sources.add(entry, &mut mounts));
        mounts.push(mount(paths::SANDBOX_DIR, read_only(real(&lease.runtime_dir)?)));

        let is_blacklist = options.view == View::Blacklist;
        let open_sockets = (is_blacklist && can_close_socket_paths())
            .then(|| layout.chosen.into_iter().map(Into::into).collect());
        let setup = Setup {
            mounts,
            read_only_root: is_blacklist || options.readonly_root,
            workspace: placement.start.into(),
            variables: variables.into_iter().collect(),
            landlock: has_scopes.then_some(Landlock { open_sockets }),
            filter: filter.program().map_err(|error| Error::Setup(format!("{error:#}")))?,
            explained: filter.explained(),
        };
        Ok((setup, caches, layout.covered))
    }
}

/// Whether this kernel can keep a native sandbox from Unix sockets that are bound after its start.
pub fn can_close_socket_paths() -> bool {
    strict().handle_access(AccessFs::ResolveUnix).is_ok()
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn filter(choice: &Seccomp) -> Result<Filter> {
    let filter = match choice {
        Seccomp::Allowlist => Filter::Allowlist { may_trace: false },
        Seccomp::AllowlistAndPtrace => Filter::Allowlist { may_trace: true },
        Seccomp::Unconfined => Filter::Minimal { for_root: getuid().is_root() },
        Seccomp::File(path) => {
            return Err(Error::Invalid(format!(
                "the seccomp profile {path:?} is in an engine's format; use --image, or the default"
            )));
        }
    };
    Ok(filter)
}

struct Sources {
    /// A path that has gone is left out, since files come and go in the home meanwhile. But below
    /// these folders a mount guards something.
    required: Vec<PathBuf>,
    empty: PathBuf,
    console: Option<OsString>,
}

impl Sources {
    fn add(&self, Entry { target, kind }: Entry, mounts: &mut Vec<Mount>) {
        let mut contents = Vec::new();
        let kind = match kind {
            Kind::Bind { source, writable } => {
                let optional = !self.required.iter().any(|folder| target.starts_with(folder));
                MountKind::Bind { source: source.into(), writable, optional }
            }
            Kind::Link(content) => MountKind::Link(content.into()),
            Kind::File(content) => MountKind::File(content),
            Kind::Private => MountKind::Tmpfs { writable: true },
            Kind::Scratch(bytes) => MountKind::Scratch(bytes),
            Kind::EmptyFolder => MountKind::Tmpfs { writable: false },
            Kind::EmptyFile => read_only(self.empty.clone()),
            Kind::Proc => {
                let controls = KERNEL_CONTROLS.into_iter().filter(|_| getuid().is_root());
                contents.extend(controls.map(|name| (name, MountKind::ReadOnly)));
                MountKind::Proc
            }
            Kind::Dev => {
                let device = |name| MountKind::Device(Path::new("/dev").join(name).into());
                contents.extend(DEVICES.map(|name| (name, device(name))));
                contents.extend(DEVICE_LINKS.map(|(name, to)| (name, MountKind::Link(to.into()))));
                contents.extend(self.console.clone().map(|it| ("console", MountKind::Device(it))));
                contents.extend([("shm", MountKind::Folder), ("pts", MountKind::Devpts)]);
                MountKind::Tmpfs { writable: true }
            }
        };
        mounts.push(mount(&target, kind));
        mounts.extend(contents.into_iter().map(|(name, kind)| mount(target.join(name), kind)));
    }
}

fn mount(target: impl Into<OsString>, kind: MountKind) -> Mount {
    Mount { target: target.into(), kind }
}

fn read_only(source: PathBuf) -> MountKind {
    MountKind::Bind { source: source.into(), writable: false, optional: false }
}

fn real(path: &str) -> Result<PathBuf> {
    let real = Path::new(path).canonicalize();
    real.map_err(|error| Error::Setup(format!("cannot open {path}: {error}; restart agentboxd")))
}
