//! What holds for any files in a git directory that a sandbox wrote. A unit test and `fuzz/` both
//! check it.
//!
//! The bytes are an archive: a line `== PATH` starts a file, and `== PATH@` is a link that leads out.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use super::{
    carry::{heads, upstreams::upstreams},
    disarm::Disarmer,
    disk::{self, Found},
    git::{Git, config::Config, index, refs, stash},
    layout::Mapping,
    stamp::FileTime,
    stored::StoredPath,
};
use crate::caller::Caller;

const MAX_FILES: usize = 16;
const MAX_PATH_BYTES: usize = 120;
const MAX_SWAPS: usize = 4;

/// Panics if a property does not hold.
pub fn hold_for(bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let (workspace, outside) = (top.join("workspace"), top.join("outside"));
    let git_dir = workspace.join(".git");
    // No input is likely to name this id, since it differs from run to run.
    let secret = format!("{:040x}", jiff::Timestamp::now().as_nanosecond());
    fs::write(&outside, &secret).unwrap();
    unpack(bytes, &git_dir, &outside);

    let read = format!("{:?}", (as_refs(&git_dir, &top.join("copy")), as_heads(&git_dir)));
    assert!(!read.contains(&secret), "a link was followed");
    as_stash(&git_dir, &top.join("copy"));
    as_listing(bytes);
    as_repository(&git_dir, &workspace);
    assert_eq!(fs::read_to_string(&outside).unwrap(), secret);
}

fn unpack(archive: &[u8], git_dir: &Path, outside: &Path) {
    let mut files: Vec<(&[u8], Vec<u8>)> = Vec::new();
    for line in archive.split_inclusive(|&byte| byte == b'\n') {
        match (line.strip_prefix(b"== "), files.last_mut()) {
            (Some(name), _) => files.push((name.trim_ascii_end(), Vec::new())),
            (None, Some((_, content))) => content.extend(line),
            (None, None) => {}
        }
    }
    fs::create_dir_all(git_dir).unwrap();
    for (name, content) in files.into_iter().take(MAX_FILES) {
        let path = disk::to_path(name.strip_suffix(b"@").unwrap_or(name));
        if name.len() <= MAX_PATH_BYTES && is_below(&path) {
            // A file may be in the way.
            let _ = match name.ends_with(b"@") {
                true => disk::put(&git_dir.join(path), Found::Link(outside.into())),
                false => disk::write(&git_dir.join(path), &content),
            };
        }
    }
}

fn is_below(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)))
}

/// It is one word of `update-ref --stdin`, no option, and no path out of the git directory.
fn assert_plain(value: &str) {
    let name = value.strip_prefix("ref: ").unwrap_or(value);
    let is_word = !name.contains(|c: char| c == ' ' || c.is_ascii_control());
    let is_name = name.starts_with("refs/") && is_word && is_below(name.as_ref());
    assert!(is_name || !value.is_empty() && value.bytes().all(|it| it.is_ascii_hexdigit()));
}

fn as_refs(git_dir: &Path, copy: &Path) -> refs::Refs {
    let read = |git_dir| refs::read_all(git_dir).unwrap().0;
    let found = read(git_dir);
    found.iter().flat_map(|(name, value)| [name, value]).for_each(|it| assert_plain(it));
    fs::create_dir(copy).unwrap();
    refs::write_all(copy, &found).unwrap();
    assert_eq!(read(copy), found, "a copy has the same refs");

    let (mut expected, other) = (found.clone(), "5".repeat(64));
    for (number, (name, value)) in found.iter().take(MAX_SWAPS).enumerate() {
        assert!(!refs::swap(git_dir, name, None, Some(&other)).unwrap_or(false));
        let new = (number % 2 == 0).then_some(other.as_str());
        // The sandbox may hold a lock, or have put a file where a folder is needed.
        let locks = [format!("{name}.lock"), "packed-refs.lock".into()];
        match refs::swap(git_dir, name, Some(value), new) {
            Ok(true) => match new {
                Some(new) => drop(expected.insert(name.clone(), new.into())),
                None => drop(expected.remove(name)),
            },
            Ok(false) => assert!(locks.iter().any(|it| exists(&git_dir.join(it))), "{name}"),
            Err(_) => {}
        }
        assert_eq!(read(git_dir), expected, "only {name} changes");
    }
    found
}

/// These are written to the host's git directory, and their ids become arguments of git.
fn as_heads(git_dir: &Path) -> refs::Refs {
    let values = heads::read(git_dir, refs::read_one(&git_dir.join("HEAD")));
    for (name, value) in &values {
        match name.as_str() {
            "MERGE_MSG" | "MERGE_MODE" | "SQUASH_MSG" => {}
            "rebase-merge" | "rebase-apply" | "sequencer" => assert_eq!(value, ""),
            "HEAD" => assert_plain(value),
            _ => {
                assert!(name.ends_with("_HEAD") || name == "MERGE_AUTOSTASH", "{name}");
                value.lines().for_each(assert_plain);
            }
        }
    }
    values
}

fn as_stash(git_dir: &Path, copy: &Path) {
    let entries = stash::read(git_dir).unwrap();
    for (id, message) in &entries {
        assert_plain(id);
        assert!(!message.contains(char::is_control), "{message:?}");
    }
    if !entries.is_empty() {
        let log = stash::to_log(&entries, &"0".repeat(40));
        disk::write(&copy.join(stash::LOG), log.as_bytes()).unwrap();
        assert_eq!(stash::read(copy).unwrap(), entries);
    }
}

/// Git reads an index for us, and lists it. The paths in that list are the sandbox's choice.
fn as_listing(bytes: &[u8]) {
    let stage = format!("100644 {} 0", "a".repeat(40));
    let paths = Vec::from_iter(bytes.split(|&byte| byte == 0).take(MAX_FILES));
    let listing = |flag: &str| {
        let records = paths.iter().map(|it| [flag.as_bytes(), stage.as_bytes(), b"\t", it, b"\0"]);
        Vec::from_iter(records.flatten()).concat()
    };
    let entries = index::parse(&listing(""));
    assert!(paths.iter().all(|path| entries[*path].lines().all(|it| it == stage)));
    assert_eq!(entries.values().flat_map(|it| index::stages(it)).count(), paths.len());
    assert_eq!(index::parse(&index::to_listing(&entries)), entries);
    let flagged = listing("H ");
    let listed = index::listed(&flagged).filter(|it| it.is_merged && !it.is_gitlink);
    assert!(listed.map(|it| it.path).eq(paths.iter().map(|it| disk::to_path(it))));
}

/// As a repository that the sandbox made, and that the host's git will open.
fn as_repository(git_dir: &Path, workspace: &Path) {
    let git = Git::find(&Caller::default(), &[]).expect("git is installed");
    let before = settings(&git, git_dir).unwrap_or_default();
    for (key, value) in upstreams(&before) {
        let is_upstream = key.ends_with(".remote") || key.ends_with(".merge");
        assert!(key.starts_with("branch.") && is_upstream && !value.contains(':'), "{key}");
    }
    let here = StoredPath(workspace.into());
    let mut disarmer = Disarmer {
        git: Some(&git),
        workspace,
        writable: &[workspace.into()],
        protected: &[],
        stores: &[],
        mapping: &Mapping { host: here.clone(), inside: here },
        since: FileTime::default(),
        removed: Vec::new(),
    };
    disarmer.git_dir(git_dir).unwrap();

    let inert = Vec::from_iter(before.0.into_iter().filter(|it| it.is_inert()));
    assert_eq!(assert_disarmed(&git, git_dir).0, inert, "harmless settings stay as they were");
    // `.gitmodules` can name any of these.
    let mut paths = vec![git_dir.join("modules")];
    while let Some(path) = paths.pop() {
        assert!(!path.is_symlink(), "{path:?} could lead to any repository");
        if path.join("HEAD").is_file() {
            assert_disarmed(&git, &path);
        }
        paths.extend(children(&path));
    }
}

/// Returns the settings that are left.
fn assert_disarmed(git: &Git, git_dir: &Path) -> Config {
    let is_sample = |hook: &PathBuf| hook.as_os_str().as_encoded_bytes().ends_with(b".sample");
    assert!(children(&git_dir.join("hooks")).iter().all(is_sample), "{git_dir:?} has a hook");
    for name in ["rebase-merge", "rebase-apply", "sequencer", "remotes"] {
        assert!(!exists(&git_dir.join(name)), "{git_dir:?} has {name}");
    }
    let config = settings(git, git_dir).expect("git can read what is left");
    for setting in &config.0 {
        let is_include = setting.section().starts_with("include");
        assert!(setting.is_inert() && !setting.is_command() && !is_include, "{setting:?}");
    }
    config
}

fn settings(git: &Git, git_dir: &Path) -> Option<Config> {
    match disk::read(&git_dir.join("config"), 1 << 20).unwrap() {
        Some(text) => Config::in_text(git, &text).ok(),
        None => Some(Config::default()),
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    disk::list(folder).unwrap().into_iter().map(|(name, _)| folder.join(name)).collect()
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
