//! Keeps single paths of the host from being changed or read, wherever they appear inside.
//!
//! A workspace may have thousands of them, so each costs only a lookup for each folder above it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use super::tree::{Entry, Kind, below};
use crate::{native::rehide::Covered, placement::Overlay};

#[derive(Default)]
pub struct Guarded {
    by_target: BTreeMap<PathBuf, Kind>,
    /// The targets that each source has had, of which some may have been replaced since.
    by_source: HashMap<PathBuf, Vec<PathBuf>>,
}

impl FromIterator<Entry> for Guarded {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut tree = Self::default();
        entries.into_iter().for_each(|Entry { target, kind }| tree.add(target, kind));
        tree
    }
}

impl Guarded {
    /// Makes the paths read-only.
    pub fn freeze(&mut self, paths: &[PathBuf]) {
        for path in paths {
            for place in self.places(path) {
                self.pin_folders_above(&place);
                self.add(place, Kind::Bind { source: path.clone(), writable: false });
            }
        }
        let frozen = HashSet::<&Path>::from_iter(paths.iter().map(PathBuf::as_path));
        for kind in self.by_target.values_mut() {
            if let Kind::Bind { source, writable: writable @ true } = kind {
                *writable = !source.ancestors().any(|above| frozen.contains(above));
            }
        }
    }

    /// Takes the place of whatever is at its target. Overlays must come from the top down.
    pub fn overlay(&mut self, Overlay { source, target, writable }: &Overlay) {
        self.pin_folders_above(target);
        let below = self.by_target.range(target.clone()..).map(|(path, _)| path);
        let covered = Vec::from_iter(below.take_while(|path| path.starts_with(target)).cloned());
        covered.iter().for_each(|path| drop(self.by_target.remove(path)));
        self.add(target.clone(), Kind::Bind { source: source.clone(), writable: *writable });
    }

    /// Makes the path look empty, except where it is itself what was mounted.
    pub fn hide(&mut self, path: &Path) {
        let places = self.places(path);
        let found = (!places.is_empty()).then(|| path.symlink_metadata().ok()).flatten();
        let Some(metadata) = found.filter(|metadata| !metadata.is_symlink()) else { return };
        for place in places {
            if !self.by_target.contains_key(&place) {
                self.pin_folders_above(&place);
                self.add(
                    place,
                    if metadata.is_dir() { Kind::EmptyFolder } else { Kind::EmptyFile },
                );
            }
        }
    }

    /// Links on the way to a mount point are followed, and would move the mount elsewhere inside.
    /// A folder at one of the `shared` targets may be a clone, which brings links of its own.
    pub fn refuse_planted_links(&self, shared: &[PathBuf]) -> Result<()> {
        if let Some(target) = shared.iter().find(|target| passes_a_process_link(target)) {
            bail!(
                "cannot mount at {target:?}, which leads out of the sandbox; choose another target"
            );
        }
        for target in self.by_target.keys() {
            let Some((above, Kind::Bind { source, writable })) =
                target.parent().and_then(|folder| self.over(folder))
            else {
                continue;
            };
            if !writable && !shared.iter().any(|shared| above.starts_with(shared)) {
                continue;
            }
            let steps = target.strip_prefix(above)?.ancestors();
            let mut steps = steps.filter(|step| step.parent().is_some()).map(|it| source.join(it));
            if let Some(link) = steps.find(|step| step.is_symlink()) {
                bail!(
                    "cannot mount {target:?}, because {link:?} is a symbolic link that a sandbox \
                     or a repository could have made; remove it"
                );
            }
        }
        Ok(())
    }

    /// Where the host's path can be seen inside.
    pub fn places(&self, path: &Path) -> Vec<PathBuf> {
        let mut places = Vec::new();
        for source in path.ancestors() {
            let targets = self.by_source.get(source).into_iter().flatten();
            let rest = || path.strip_prefix(source).unwrap_or(path);
            places.extend(targets.map(|target| below(target, rest())));
        }
        places.sort();
        places.dedup();
        places.retain(|place| self.origin(place).is_some_and(|(seen, _)| seen == path));
        places
    }

    /// The paths that a mount hides in a folder of the host.
    pub fn covered(&self, is_wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = Covered> {
        let is_empty = |kind: &Kind| matches!(kind, Kind::EmptyFile | Kind::EmptyFolder);
        self.by_target.iter().filter(move |(_, kind)| is_empty(kind)).filter_map(
            move |(place, _)| {
                let (target, Kind::Bind { source, .. }) = self.over(place.parent()?)? else {
                    return None;
                };
                let rest = place.strip_prefix(target).ok()?;
                is_wanted(&source.join(rest)).then(|| Covered::new(source, target, rest))?
            },
        )
    }

    /// Where a path that has no mount over it, since it is missing, would show if the host made it.
    pub fn awaiting(&self, path: &Path) -> impl Iterator<Item = Covered> {
        self.places(path).into_iter().filter_map(move |place| {
            let (target, Kind::Bind { source, writable: false }) = self.over(&place)? else {
                return None;
            };
            path.symlink_metadata().err()?;
            Covered::new(source, target, place.strip_prefix(target).ok()?)
        })
    }

    /// Each entry comes after those above it.
    pub fn into_ordered(self) -> Vec<Entry> {
        self.by_target.into_iter().map(|(target, kind)| Entry { target, kind }).collect()
    }

    fn add(&mut self, target: PathBuf, kind: Kind) {
        if let Kind::Bind { source, .. } = &kind {
            self.by_source.entry(source.clone()).or_default().push(target.clone());
        }
        self.by_target.insert(target, kind);
    }

    /// The entry that decides what is at this path inside.
    fn over(&self, path: &Path) -> Option<(&PathBuf, &Kind)> {
        path.ancestors().find_map(|above| self.by_target.get_key_value(above))
    }

    /// The host's path that is at this path inside, and whether it can be written.
    fn origin(&self, path: &Path) -> Option<(PathBuf, bool)> {
        let (target, Kind::Bind { source, writable }) = self.over(path)? else { return None };
        Some((below(source, path.strip_prefix(target).ok()?), *writable))
    }

    /// A mount point cannot be renamed, but a folder above one can, unless it is one too.
    fn pin_folders_above(&mut self, place: &Path) {
        for folder in place.ancestors().skip(1) {
            if !self.by_target.contains_key(folder)
                && let Some((source, true)) = self.origin(folder)
            {
                self.add(folder.into(), Kind::Bind { source, writable: true });
            }
        }
    }
}

/// Such as `/proc/self/root`, which is the host's root while the init mounts.
fn passes_a_process_link(target: &Path) -> bool {
    let below_proc =
        target.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next()?.to_str());
    below_proc.is_some_and(|name| name.ends_with("self") || name.parse::<u32>().is_ok())
        || target.starts_with("/dev/fd")
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn binds<const N: usize>(binds: [(&str, &Path, bool); N]) -> Guarded {
        let entry = |(target, source, writable): (&str, &Path, bool)| Entry {
            target: target.into(),
            kind: Kind::Bind { source: source.into(), writable },
        };
        binds.into_iter().map(entry).collect()
    }

    #[test]
    fn a_frozen_file_is_held_in_place_under_each_of_its_names() {
        let (host, workspace) = (Path::new("/host"), Path::new("/host/w"));
        let hooks = Path::new("/host/w/.git/hooks/lib");
        let mut tree = binds([
            ("/w", workspace, true),
            ("/alias", host, true),
            ("/shown", workspace, false),
            ("/lib", hooks, true),
        ]);
        tree.freeze(&["/host/w/.git/config".into(), "/host/w/.git/hooks".into()]);

        let is_writable = |path: &str| tree.origin(path.as_ref()).unwrap().1;
        for folder in ["/w/.git", "/alias/w", "/alias/w/.git"] {
            assert!(tree.by_target.contains_key(Path::new(folder)), "{folder}");
            assert!(is_writable(folder), "{folder}");
        }
        for path in ["/w/.git/config", "/alias/w/.git/config", "/shown/.git", "/lib"] {
            assert!(!is_writable(path), "{path}");
        }
    }

    #[test]
    fn a_link_on_the_way_to_a_mount_point_is_refused() {
        let home = tempfile::tempdir().unwrap();
        let tree = binds([("/h", home.path(), true), ("/h/a/b", "/usr".as_ref(), false)]);
        fs::create_dir(home.path().join("a")).unwrap();
        assert!(tree.refuse_planted_links(&[]).is_ok());
        symlink("/elsewhere", home.path().join("a/b")).unwrap();
        assert!(tree.refuse_planted_links(&[]).is_err());
    }
}
