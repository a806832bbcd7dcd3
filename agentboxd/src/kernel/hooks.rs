//! Loading the kernel programs, and attaching them so that they outlive the daemon.

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    time::Duration,
};

use agentbox_api::SandboxId;
use agentbox_ebpf::LAYOUT_VERSION;
use anyhow::{Context, Result, bail};
use aya::{
    Btf, Ebpf, EbpfLoader,
    programs::{CgroupAttachMode::Single, CgroupSkbAttachType, Program, links::FdLink},
};
use rustix::time::{ClockId, clock_getres};

use super::tracing_hooks::TracingHooks;
use crate::host::{
    bpffs::{self, PINS},
    cgroup::{Cgroup, CgroupId},
    files::{make_dir, names_in, or_absent},
    sys::{attach_setsockopt, detach_link, has_landlock_scopes, pin_link, pinned_link},
};

/// The longest that a denied caller waits for its line. With the timer's slack, under 50 ms.
pub const MAX_HOLD: Duration = Duration::from_millis(40);

pub struct Hooks {
    firewall: Ebpf,
    /// One of these two closes abstract Unix sockets, if the kernel can take it.
    lsm: Option<Ebpf>,
    tracing: Option<TracingHooks>,
    attached_to: Option<CgroupId>,
}

/// The firewall's maps, and its programs before the kernel has checked them.
pub struct Object(Ebpf);

impl Object {
    /// Uses the pinned maps of an earlier daemon, if there are any.
    pub fn open() -> Result<Self> {
        bpffs::mount()?;
        check_layout()?;
        let maps = Path::new(PINS).join("maps");
        make_dir(&maps, 0o700)?;

        let pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino() as u32;
        let jiffy = Duration::try_from(clock_getres(ClockId::MonotonicCoarse))?;
        let hold_jiffies = MAX_HOLD.div_duration_f64(jiffy).round() as u32;
        EbpfLoader::new()
            .default_map_pin_directory(maps)
            .override_global("daemon_pid_namespace", &pid_namespace, true)
            .override_global("hold_jiffies", &hold_jiffies, true)
            .load(agentbox_ebpf::FIREWALL)
            .map(Self)
            .context("cannot load the hooks, which need Linux 6.1 or later with BTF")
    }

    pub fn take_map(&mut self, name: &str) -> Result<aya::maps::Map> {
        self.0.take_map(name).with_context(|| format!("there is no map {name}"))
    }
}

impl Hooks {
    /// The maps that were taken from the object must still be open.
    pub fn load(Object(mut firewall): Object) -> Result<Self> {
        load_programs(&mut firewall, None)?;

        let lsm = load_lsm().inspect_err(|error| log::debug!("no LSM hooks: {error:#}")).ok();
        // These come last, since they run for every process of the host.
        let tracing = (lsm.is_none() && !has_landlock_scopes()).then(TracingHooks::attach);
        let tracing = tracing.transpose().unwrap_or_else(|error| {
            log::warn!("abstract Unix sockets cannot be closed to native sandboxes: {error:#}");
            None
        });
        Ok(Self { firewall, lsm, tracing, attached_to: None })
    }

    pub fn closes_abstract_sockets(&self) -> bool {
        self.lsm.is_some() || self.tracing.is_some()
    }

    /// Makes sure that all the hooks are on `slice`, even if it was made anew or a pin was deleted.
    pub fn attach_to_slice(&mut self, slice: &Cgroup) -> Result<()> {
        let (pins, trust_pins) =
            (Path::new(PINS).join("links"), self.attached_to == Some(slice.id));
        attach_all(
            [&mut self.firewall].into_iter().chain(&mut self.lsm),
            slice,
            &pins,
            trust_pins,
        )?;
        if let Some(tracing) = &mut self.tracing {
            tracing.confine(slice.id)?;
            for (name, link) in &tracing.links {
                ensure_pin(&pins, name, trust_pins, |temporary| {
                    Ok(pin_link(link.as_fd(), temporary)?)
                })?;
            }
        }
        self.attached_to = Some(slice.id);
        Ok(())
    }

    /// Puts the hooks on the cgroup of an adopted container, in place of an earlier daemon's.
    pub fn attach_to_container(&mut self, id: &SandboxId, cgroup: &Cgroup) -> Result<()> {
        attach_all([&mut self.firewall].into_iter(), cgroup, &bpffs::container_pins(id), false)
    }
}

/// bpffs holds no files, so the version is the name of a folder.
fn check_layout() -> Result<()> {
    let ours = format!("layout-{LAYOUT_VERSION}");
    if let Some(other) =
        names_in(Path::new(PINS)).find(|name| name.starts_with("layout-") && *name != ours)
    {
        bail!(
            "the pinned maps have {other}, and this daemon knows {ours}. They stay in force: go back to the \
             daemon that made them, or end its sandboxes and run `agentboxd cleanup`"
        );
    }
    make_dir(&Path::new(PINS).join(ours), 0o700)
}

fn attach_all<'a>(
    objects: impl Iterator<Item = &'a mut Ebpf>,
    cgroup: &Cgroup,
    pins: &Path,
    trust_pins: bool,
) -> Result<()> {
    // It acts on what the other hooks note in a socket, so it must never be older than they are.
    let mut programs: Vec<_> = objects.flat_map(Ebpf::programs_mut).collect();
    programs.sort_by_key(|&(name, _)| name != "egress");
    for (name, program) in programs {
        ensure_pin(pins, name, trust_pins, |temporary| {
            let cgroup = File::open(&cgroup.directory)?;
            match program {
                Program::CgroupSockopt(hook) => {
                    let link = attach_setsockopt(hook.fd()?.as_fd(), cgroup.as_fd())?;
                    pin_link(link.as_fd(), temporary)?;
                }
                _ => drop(attach(name, program, &cgroup)?.pin(temporary)?),
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn load_lsm() -> Result<Ebpf> {
    // Where the LSM is built but not enabled, its programs attach and never run.
    let enabled = fs::read_to_string("/sys/kernel/security/lsm").unwrap_or_default();
    if !enabled.trim().split(',').any(|lsm| lsm == "bpf") {
        bail!("the BPF LSM is not enabled");
    }
    let mut object = Ebpf::load(agentbox_ebpf::ABSTRACT_SOCKETS_LSM)?;
    load_programs(&mut object, Some(&Btf::from_sys_fs()?))?;
    Ok(object)
}

fn load_programs(object: &mut Ebpf, btf: Option<&Btf>) -> Result<()> {
    for (name, program) in object.programs_mut() {
        match (program, btf) {
            (Program::CgroupSock(program), _) => program.load(),
            (Program::CgroupSockAddr(program), _) => program.load(),
            (Program::CgroupSkb(program), _) => program.load(),
            (Program::CgroupSockopt(program), _) => program.load(),
            (Program::SockOps(program), _) => program.load(),
            (Program::LsmCgroup(program), Some(btf)) => program.load(name, btf),
            _ => bail!("the {name} hook is of an unknown kind"),
        }
        .with_context(|| format!("the kernel refused the {name} hook"))?;
    }
    Ok(())
}

/// Links coexist whatever the mode, and the kernel accepts only `Single` for them.
fn attach(name: &str, program: &mut Program, cgroup: &File) -> Result<FdLink> {
    macro_rules! link {
        ($program:ident $(, $argument:expr)*) => {{
            let id = $program.attach(cgroup $(, $argument)*)?;
            Ok($program.take_link(id)?.try_into()?)
        }};
    }
    match program {
        Program::CgroupSock(program) => link!(program, Single),
        Program::CgroupSockAddr(program) => link!(program, Single),
        Program::SockOps(program) => link!(program, Single),
        Program::CgroupSkb(program) if name == "egress" => {
            link!(program, CgroupSkbAttachType::Egress, Single)
        }
        Program::CgroupSkb(program) => link!(program, CgroupSkbAttachType::Ingress, Single),
        Program::LsmCgroup(program) => {
            let id = program.attach(cgroup)?;
            Ok(program.take_link(id)?.into())
        }
        _ => bail!("it is of an unknown kind"),
    }
}

/// Has `pin` make a link's pin, unless there is one to trust. The old link is detached only once
/// the new one is in force.
fn ensure_pin(
    pins: &Path,
    name: &str,
    trust_pins: bool,
    pin: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let (path, temporary) = (pins.join(name), pins.join("draft"));
    if trust_pins && path.exists() {
        return Ok(());
    }
    make_dir(pins, 0o700)?;
    or_absent(fs::remove_file(&temporary))?;
    pin(&temporary).with_context(|| format!("cannot attach the {name} hook"))?;
    let old = pinned_link(&path);
    fs::rename(temporary, path)?;
    // Without its pin it would go too, but later, and meanwhile run beside the other new hooks. A
    // tracing link can go only in that way.
    let _ = old.and_then(|link| detach_link(link.as_fd()));
    Ok(())
}
