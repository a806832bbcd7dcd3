//! What a native sandbox sees of the disk, as a list of mounts.

mod blacklist;
mod etc;
mod guard;
mod program;
mod toolchains;
mod tree;
mod whitelist;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use guard::Guarded;
use program::Search;
use toolchains::Toolchains;
use tree::Tree;
pub use tree::{Entry, Kind};

use super::{
    caches::{self, CACHES},
    options::{Native, View},
    rehide::Covered,
};
use crate::{
    caller::Caller,
    mount_table::MountTable,
    placement::Placement,
    secrets,
    workload::{DEFAULT_PATH, Workload},
};

/// Where a home that is kept across runs appears. At the caller's own path it would hold the
/// mount points of the workspace and the program, and could redirect them on the next run.
const KEPT_HOME: &str = "/home/agentbox";
const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

pub struct Layout {
    /// Each comes after those above it.
    pub entries: Vec<Entry>,
    /// What is hidden by a mount, but for the redacted paths, which have a guard of their own.
    pub covered: Vec<Covered>,
    pub home: PathBuf,
    /// The paths inside that are the sandbox's own, or that the user chose to share.
    pub chosen: Vec<PathBuf>,
    /// Those of them that write to the host.
    pub writable: Vec<PathBuf>,
    /// The `PATH` that commands are looked up in.
    pub search_path: String,
    /// What its toolchains need.
    pub variables: Vec<(String, String)>,
}

pub fn lay_out(
    options: &Native,
    workload: &Workload,
    placement: &Placement,
    caller: &Caller,
    cache_folder: Option<&Path>,
) -> Result<Layout> {
    let given_path = workload.environment.get("PATH").map(String::as_str);
    let search_path = given_path.or(caller.text("PATH")).unwrap_or(DEFAULT_PATH);
    let own_home = own_home(caller);
    let home = if workload.home.is_some() { KEPT_HOME.into() } else { own_home.clone() };
    let shared = shared(workload, placement, &home)?;
    let mounts = MountTable::read()?;
    let mut hidden = secrets::paths(caller, &own_home, &options.hide, &mounts);

    let writable: Vec<_> = shared.iter().filter_map(Entry::writable_source).collect();
    let untrusted = [&writable[..], &[&workload.workspace, &placement.target]].concat();
    let mut search =
        Search { search_path, home: &own_home, untrusted: &untrusted, found: Vec::new() };
    workload.command.first().iter().for_each(|command| search.add(command.as_ref()));
    let toolchains = Toolchains::find(&mut search, caller, &own_home);
    for file in etc::FOLLOWED.map(Path::new).into_iter().filter(|it| it.is_symlink() && it.exists())
    {
        search.resolve(file).iter().for_each(|real| search.show(real));
    }
    let (private, caches) = (etc::private("/etc".as_ref()), caches(cache_folder, &home, &shared));
    hidden.extend(private.iter().cloned().chain(toolchains.hidden));

    let mut tree = Tree::default();
    tree.add("/proc", Kind::Proc);
    tree.add("/dev", Kind::Dev);
    PRIVATE.iter().for_each(|folder| tree.add(folder, Kind::Private));
    tree.add(&own_home, Kind::Private);
    workload.scratch.iter().for_each(|it| tree.add(&it.target, Kind::Scratch(it.bytes)));
    match options.view {
        View::Whitelist => {
            hidden.extend(whitelist::withheld().chain([etc::SSH_INCLUDES.into()]));
            whitelist::add(&mut tree, &private, &hidden);
        }
        View::Blacklist => {
            let is_shared = |socket: &PathBuf| shared.iter().any(|entry| entry.holds(socket));
            for socket in blacklist::sockets()? {
                let paths = [mounts.aliases(&socket), vec![socket]].concat();
                hidden.extend(paths.into_iter().filter(|path| !is_shared(path)));
            }
            // Another path to the workspace would show what is redacted.
            let redacts = !(workload.redacted.is_empty() && workload.redact.is_empty());
            let redacted = redacts.then_some(&*workload.workspace);
            let withheld = PRIVATE.iter().chain(&blacklist::HOMES).map(Path::new).chain(redacted);
            let aliases = withheld.flat_map(|folder| mounts.aliases(folder));
            hidden.extend(aliases.filter(|alias| !own_home.starts_with(alias)));
            let replaced = caches.iter().map(|entry| entry.target.clone());
            blacklist::add(&mut tree, &own_home, &replaced.chain(hidden.clone()).collect());
        }
    }
    hidden.insert(etc::SSH_INCLUDES.into());
    // A folder first, since nothing can be made in it once it is mounted.
    search.found.sort_by_key(|entry| entry.target.iter().count());
    search.found.into_iter().for_each(|entry| tree.add_if_unseen(entry));
    tree.0.extend(etc::accounts().chain(toolchains.replaced));

    let mut chosen: Vec<PathBuf> = PRIVATE.iter().chain(&["/dev"]).map(Into::into).collect();
    chosen.extend(workload.scratch.iter().map(|it| it.target.clone()));
    chosen.extend(shared.iter().map(|entry| entry.target.clone()));
    tree.0.retain(|entry| {
        let mut covers = shared.iter().map(|above| &above.target).chain(&options.hide);
        let is_covered = covers.any(|above| entry.target.starts_with(above));
        !(is_covered && matches!(entry.kind, Kind::Bind { .. } | Kind::Link(_) | Kind::File(_)))
    });
    let writable = shared.iter().filter(|entry| entry.writable_source().is_some());
    let overlaid = placement.overlays.iter().filter(|it| it.writable).map(|it| &it.target);
    let outside = Vec::from_iter(overlaid.filter(|it| !it.starts_with(&placement.target)).cloned());
    let writable = writable.map(|entry| entry.target.clone()).chain(outside.clone()).collect();
    chosen.extend(outside);
    chosen.extend(caches.iter().map(|entry| entry.target.clone()));
    tree.0.extend(caches.into_iter().chain(shared));

    let by_every_path = |in_workspace| {
        let path = workload.workspace.join(in_workspace);
        [mounts.aliases_of_contents(&path), vec![path]].concat()
    };
    let redacted = BTreeSet::from_iter(workload.redacted.iter().flat_map(by_every_path));
    let mut tree = Guarded::from_iter(tree.0);
    hidden.union(&redacted).for_each(|path| tree.hide(path));
    tree.freeze(&Vec::from_iter(workload.protected.iter().flat_map(by_every_path)));
    tree.freeze(&placement.git_dirs);
    placement.overlays.iter().for_each(|overlay| tree.overlay(overlay));
    tree.refuse_planted_links(&chosen)?;
    let missing = hidden.iter().flat_map(|path| tree.awaiting(path));
    let covered = tree.covered(|path| !redacted.contains(path)).chain(missing).collect();
    let (entries, search_path) = (tree.into_ordered(), search_path.into());
    Ok(Layout {
        entries,
        covered,
        home,
        chosen,
        writable,
        search_path,
        variables: toolchains.variables,
    })
}

impl Layout {
    /// Whether one of these paths of the host, which are free of links, can be read inside.
    pub fn shows_any(self, paths: &[PathBuf]) -> bool {
        let tree = Guarded::from_iter(self.entries);
        paths.iter().any(|path| !tree.places(path).is_empty())
    }
}

/// What the user shares, as its path on the host and inside. The last at each target counts.
pub fn shared_paths(
    workload: &Workload,
    placement: &Placement,
    caller: &Caller,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let home = if workload.home.is_some() { KEPT_HOME.into() } else { own_home(caller) };
    let mut paths = Vec::<(PathBuf, PathBuf)>::new();
    for Entry { target, kind } in shared(workload, placement, &home)? {
        if let Kind::Bind { source, .. } = kind {
            paths.retain(|(_, earlier)| *earlier != target);
            paths.push((source, target));
        }
    }
    Ok(paths)
}

/// A home that is kept has its own, and so has one that the user shares.
fn caches(folder: Option<&Path>, home: &Path, shared: &[Entry]) -> Vec<Entry> {
    let Some(folder) = folder else { return Vec::new() };
    let entry = |cache| Entry {
        target: home.join(cache),
        kind: Kind::Bind { source: caches::source(folder, cache), writable: true },
    };
    let is_free = |it: &Entry| {
        shared
            .iter()
            .all(|own| !it.target.starts_with(&own.target) && !own.target.starts_with(&it.target))
    };
    CACHES.into_iter().map(entry).filter(is_free).collect()
}

/// The kept home, the workspace and the user's mounts.
fn shared(workload: &Workload, placement: &Placement, home: &Path) -> Result<Vec<Entry>> {
    let bind = |source: &Path, target: PathBuf, writable| {
        let source = source.canonicalize().with_context(|| format!("cannot share {source:?}"))?;
        Ok(Entry { target, kind: Kind::Bind { source, writable } })
    };
    let kept = workload.home.iter().map(|kept| bind(kept, home.into(), true));
    let workspace =
        bind(&workload.workspace, placement.target.clone(), workload.workspace_writable);
    let mounts = workload.mounts.iter().map(|mount| {
        let in_home = mount.target.strip_prefix("~").map(|rest| home.join(rest));
        bind(&mount.source, in_home.unwrap_or_else(|_| mount.target.clone()), !mount.read_only)
    });
    let is_replaced = workload.scratch.iter().any(|it| it.target == placement.target);
    kept.chain((!is_replaced).then_some(workspace)).chain(mounts).collect()
}

/// The caller's own, unless a folder there would hide the system or cannot be made.
fn own_home(caller: &Caller) -> PathBuf {
    let usable = |home: &PathBuf| {
        let mut taken = whitelist::SYSTEM.iter().chain(&["/etc", "/dev", "/proc"]);
        home.is_absolute() && home.parent().is_some() && !taken.any(|path| home.starts_with(path))
    };
    let home = caller.home().map(|home| home.canonicalize().unwrap_or(home));
    home.filter(usable).unwrap_or_else(|| KEPT_HOME.into())
}
