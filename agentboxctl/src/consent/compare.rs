//! What an Agentfile adds to the user's own settings. Comparing the merged results, and not the
//! file's keys, also finds what it gains by combining with a profile or the defaults.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    env,
    net::IpAddr,
    path::{Path, PathBuf},
};

use agentbox_policies::{Mode, Network, Presets};
use agentbox_sandbox::{Seccomp, View, secrets};

use super::{granted::Granted, permission::Permission};
use crate::{config::Settings, credentials::Source, folders::CALLER, options::Runtime, route};

/// What is needed to classify a file's requests: the presets, the host's addresses and its folder.
pub struct HostFacts<'a> {
    pub presets: &'a Presets,
    pub addresses: Vec<IpAddr>,
    /// The Agentfile's own, free of links.
    pub folder: PathBuf,
}

impl HostFacts<'_> {
    /// The permissions that `with` needs, other than those that `without` has.
    pub fn added(&self, without: &Settings, with: &Settings) -> Vec<Permission> {
        let mut own = Granted::from_iter(self.needed(without).into_iter().map(|it| it.key));
        own.extend(self.reached(&without.network));
        let mut added = self.needed(with);
        added.extend(loosened(without, with));
        added.retain(|permission| !own.covers(permission));
        added
    }

    /// The keys of a policy's presets and of all its rules, theirs included.
    pub fn reached(&self, network: &Network) -> Vec<String> {
        let expanded = network.expand(self.presets).unwrap_or_default();
        let rules = expanded.allow.iter().map(Permission::key_of);
        rules.chain(self.named_presets(network).into_iter().map(|preset| preset.key)).collect()
    }

    fn needed(&self, settings: &Settings) -> Vec<Permission> {
        let rules = settings.network.allow.iter();
        let mut needed = Vec::from_iter(rules.map(|rule| Permission::rule(rule, &self.addresses)));
        needed.extend(self.named_presets(&settings.network));
        needed.extend(guards(settings));
        needed
            .extend(settings.passthrough.iter().map(|it| Permission::variables(it.glob().glob())));
        needed.extend(self.paths(settings));
        needed.extend(settings.credentials.iter().map(Permission::credential));
        needed
    }

    fn named_presets(&self, network: &Network) -> Vec<Permission> {
        let shipped = LazyCell::new(Presets::builtin);
        let known = network.presets.iter().filter_map(|name| self.presets.get(name));
        known
            .map(|it| Permission::preset(&it.name, shipped.get(&it.name).as_ref() == Some(&it)))
            .collect()
    }

    fn paths(&self, settings: &Settings) -> Vec<Permission> {
        let secrets = LazyCell::new(|| {
            let hidden = settings.native.hide.iter().map(|path| real(path));
            secrets::existing(&CALLER)
                .map(|secrets| Vec::from_iter(secrets.into_iter().chain(hidden)))
        });
        // Git's own files are protected only as a part of the workspace.
        let is_ordinary_part = |path: &Path, whole: &Path| {
            let rest = path.strip_prefix(whole).ok();
            let is_in = |secret: &PathBuf| path.starts_with(secret) && !whole.starts_with(secret);
            rest.is_some_and(|rest| rest.iter().all(|name| name != ".git"))
                && secrets.as_ref().is_ok_and(|secrets| !secrets.iter().any(is_in))
        };
        let workspace = settings.workspace.as_deref().map_or(self.folder.clone(), real);
        let is_writable = settings.writable != Some(false);
        let mut paths = Vec::new();
        if workspace != self.folder {
            paths.push(match is_ordinary_part(&workspace, &self.folder) {
                true => Permission::subfolder(&workspace),
                false => Permission::path(&workspace, is_writable),
            });
        }
        for mount in &settings.mounts {
            let source = real(&mount.source);
            let may_write = is_writable && source != workspace && !source.join(".git").exists();
            if !(is_ordinary_part(&source, &workspace) && (mount.read_only || may_write)) {
                paths.push(Permission::path(&source, !mount.read_only));
            }
        }
        // A native sandbox is shown its command's files, wherever they are.
        let command = settings.command.iter().chain(&settings.args).chain(&settings.prompt_flag);
        let variables =
            settings.credentials.iter().map(|it| &it.variables).chain([&settings.fixed]);
        let searched = variables.filter_map(|it| it.get("PATH")).flat_map(env::split_paths);
        let named = command.take(1).map(PathBuf::from).chain(searched);
        for path in named.filter(|path| path.is_absolute()).map(|path| real(&path)) {
            let is_system = ["/usr", "/bin", "/sbin"].iter().any(|folder| path.starts_with(folder));
            if !is_system && !path.starts_with(&workspace) && path.exists() {
                paths.push(Permission::path(&path, false));
            }
        }
        paths
    }
}

/// Whether a sandbox with these settings has something of the user's that it could send away.
pub fn carries_anything(settings: &Settings) -> bool {
    !(settings.passed.is_empty()
        && settings.fixed.is_empty()
        && settings.mounts.is_empty()
        && settings.credentials.is_empty()
        && settings.workspace.is_none()
        && settings.persist_home != Some(true)
        && settings.native.view != Some(View::Blacklist))
}

/// Permissions for the protections that are turned off, and for what persists or listens on the host.
fn guards(settings: &Settings) -> Vec<Permission> {
    let (native, container) = (&settings.native, &settings.container);
    let is_unconfined = settings.container_seccomp == Some(Seccomp::Unconfined);
    let switches = [
        (settings.network.mode == Mode::Audit, "network.mode: audit", "turn off the firewall"),
        (
            settings.protect == Some(false),
            "workspace.protect: false",
            "change git's hooks, settings and history",
        ),
        (
            native.view == Some(View::Blacklist),
            "native.view: blacklist",
            "read your home folder and the rest of the disk",
        ),
        (
            native.allow_abstract_sockets,
            "native.allow_abstract_sockets: true",
            "reach this machine's abstract Unix sockets",
        ),
        (settings.native_seccomp == Some(false), "native.seccomp: false", "make any system call"),
        (is_unconfined, "container.seccomp_profile: unconfined", "make any system call"),
        (
            container.no_new_privileges == Some(false),
            "container.no_new_privileges: false",
            "become root through setuid programs",
        ),
        (container.as_root == Some(true), "container.user: root", "be root under gVisor"),
        (container.keep == Some(true), "container.keep: true", "leave its container in the engine"),
        (
            settings.persist_home == Some(true),
            "agent.persist_home: true",
            "use the home that is kept for this project, with any login in it",
        ),
    ];
    let mut guards = switched_on(switches);
    if let Some(Seccomp::File(path)) = &settings.container_seccomp {
        let setting = format!("container.seccomp_profile: {:?}", real(path));
        guards.push(Permission::guard(&setting, "choose its own system calls"));
    }
    guards.extend(settings.network.inbound.iter().map(|rule| {
        Permission::guard(&format!("network.inbound: {rule}"), "take connections, and answer them")
    }));
    guards.extend(container.publish.iter().map(|port| {
        let setting = format!("container.publish: {}:{}", port.host, port.inside);
        Permission::guard(&setting, "listen on this machine's loopback")
    }));
    guards
}

/// The guards that are off by default, and that the user had turned on.
fn loosened(without: &Settings, with: &Settings) -> Vec<Permission> {
    let (before, after) = (without.container.readonly_root, with.container.readonly_root);
    let has_gvisor = |settings: &Settings| {
        settings.container.runtime == Some(Runtime::Runsc) && settings.use_native != Some(true)
    };
    let mut loosened = switched_on([
        (
            has_gvisor(without) && !has_gvisor(with),
            "container.runtime: runc",
            "run on your own kernel, without gVisor",
        ),
        (
            without.writable == Some(false) && with.writable != Some(false),
            "workspace.writable: true",
            "change the workspace",
        ),
        (
            before == Some(true) && after != before,
            "container.readonly_root: false",
            "change the image's files",
        ),
    ]);
    let still_withheld = withheld(with);
    for name in withheld(without).difference(&still_withheld) {
        if is_passed(without, name) && is_passed(with, name) {
            let setting = format!("agent.env_passthrough: {name}");
            loosened
                .push(Permission::guard(&setting, "get a variable that you keep from sandboxes"));
        }
    }
    loosened
}

/// The variables whose real values stay outside even if they are passed on.
fn withheld(settings: &Settings) -> BTreeSet<&String> {
    let mut names = BTreeSet::from_iter(settings.fixed.keys());
    for credential in &settings.credentials {
        names.extend(credential.variables.keys());
        if let Some(Source::Variable(sources)) = &credential.source {
            names.extend(sources);
        }
    }
    names
}

fn is_passed(settings: &Settings, name: &str) -> bool {
    settings.passthrough.iter().any(|pattern| pattern.is_match(name))
}

fn switched_on<const N: usize>(switches: [(bool, &str, &str); N]) -> Vec<Permission> {
    let on = switches.into_iter().filter(|(is_on, ..)| *is_on);
    on.map(|(_, setting, text)| Permission::guard(setting, text)).collect()
}

/// Resolves symbolic links, since one in a cloned repository can lead anywhere.
fn real(path: &Path) -> PathBuf {
    route::of(path).map_or_else(|_| path.into(), |route| route.end)
}
