//! Refs in git's plain files. A private git directory has no other kind, and git cannot be asked
//! about it, since it would read the sandbox's settings.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::workspace::disk::{self, Lock};

const MAX_REFS: usize = 500_000;
const MAX_PACKED_BYTES: u64 = 128 << 20;
pub const STASH: &str = "refs/stash";
/// Where the holder keeps what it could not carry, and what a sandbox rewound or deleted.
pub const KEPT: &str = "refs/agentbox/";

/// Values by name: an object's id, or `ref: NAME`.
pub type Refs = BTreeMap<String, String>;

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

/// By git-check-ref-format(1).
pub fn is_name(name: &str) -> bool {
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.len() <= 1024
        && name.split('/').all(is_part)
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
        && !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
}

/// The value in a file such as `HEAD`, if it is one.
pub fn read_one(file: &Path) -> Option<String> {
    let value = String::from_utf8(disk::read_line(file)?).ok()?;
    (is_id(&value) || value.strip_prefix("ref: ").is_some_and(is_name)).then_some(value)
}

/// Also returns the files and folders that change when a ref does.
pub fn read_all(git_dir: &Path) -> Result<(Refs, Vec<PathBuf>)> {
    let (mut refs, mut watched, mut folders) = (Refs::new(), Vec::new(), vec!["refs".to_owned()]);
    // Loose ones first, as git does, or one that is being packed could be missed.
    while let Some(folder) = folders.pop() {
        for (name, kind) in disk::list(&git_dir.join(&folder))? {
            let Some(name) = name.to_str().map(|name| format!("{folder}/{name}")) else { continue };
            // A folder's name may end in a dot, which a ref's may not.
            if kind.is_dir() && is_name(&format!("{name}/a")) {
                folders.push(name);
            } else if is_name(&name) {
                refs.extend(read_one(&git_dir.join(&name)).map(|it| (name, it)));
            }
        }
        watched.push(git_dir.join(folder));
        ensure!(refs.len() + watched.len() + folders.len() <= MAX_REFS, "there are too many refs");
    }
    let packed = git_dir.join("packed-refs");
    let text = disk::read(&packed, MAX_PACKED_BYTES)?.unwrap_or_default();
    for (name, id) in text.split(|&byte| byte == b'\n').filter_map(packed_ref) {
        refs.entry(name.into()).or_insert_with(|| id.into());
    }
    ensure!(refs.len() <= MAX_REFS, "there are too many refs");
    watched.push(packed);
    Ok((refs, watched))
}

/// The name and the id in a line of `packed-refs`.
fn packed_ref(line: &[u8]) -> Option<(&str, &str)> {
    let (id, name) =
        str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)).ok()?.split_once(' ')?;
    (is_id(id) && is_name(name)).then_some((name, id))
}

/// Fills a new git directory.
pub fn write_all(git_dir: &Path, refs: &Refs) -> io::Result<()> {
    let mut packed = String::from("# pack-refs with: sorted \n");
    for (name, value) in refs {
        match is_id(value) {
            true => packed.extend([value, " ", name, "\n"]),
            false => disk::write(&git_dir.join(name), format!("{value}\n").as_bytes())?,
        }
    }
    std::fs::write(git_dir.join("packed-refs"), packed)
}

/// Sets or deletes a ref under git's locks, unless it is locked or no longer has the value `old`.
pub fn swap(git_dir: &Path, name: &str, old: Option<&str>, new: Option<&str>) -> io::Result<bool> {
    let (file, packed_file) = (git_dir.join(name), git_dir.join("packed-refs"));
    let Some(lock) = Lock::take(&file)? else { return Ok(false) };
    let read_packed =
        || io::Result::Ok(disk::read(&packed_file, MAX_PACKED_BYTES)?.unwrap_or_default());
    let value = |line: &[u8]| {
        // The first test spares nearly every line the parsing.
        let is_near = line.trim_ascii_end().ends_with(name.as_bytes());
        is_near.then(|| packed_ref(line))?.filter(|it| it.0 == name).map(|it| it.1.to_owned())
    };
    let current = match read_one(&file) {
        None => read_packed()?.split(|&byte| byte == b'\n').find_map(value),
        loose => loose,
    };
    if current.as_deref() != old {
        return Ok(false);
    } else if let Some(new) = new {
        return lock.commit(format!("{new}\n").as_bytes()).map(|()| true);
    }
    let Some(packed_lock) = Lock::take(&packed_file)? else { return Ok(false) };
    let (packed, mut is_dropped) = (read_packed()?, false);
    let others = packed.split_inclusive(|&byte| byte == b'\n').filter(|line| {
        // A line that starts with `^` belongs to the one before it.
        is_dropped = if line.starts_with(b"^") { is_dropped } else { value(line).is_some() };
        !is_dropped
    });
    packed_lock.commit(&others.collect::<Vec<_>>().concat())?;
    disk::remove(&git_dir.join("logs").join(name))?;
    disk::remove(&file).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_or_pass_for_an_expression() {
        for name in
            ["HEAD", "refs/../x", "refs/a b", "refs/a\n", "refs//a", "refs/a^", "refs/a.lock"]
        {
            assert!(!is_name(name), "{name}");
        }
        assert!(is_name("refs/heads/feature/é-1.2"));
    }

    #[test]
    fn a_packed_ref_is_swapped_only_from_its_value_and_while_unlocked() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, [a, b]) =
            (folder.path().canonicalize().unwrap(), ["a", "b"].map(|it| it.repeat(40)));
        let refs = Refs::from(["refs/x", "refs/y"].map(|name| (name.into(), a.clone())));
        write_all(&folder, &refs).unwrap();
        assert!(!swap(&folder, "refs/x", Some(&b), None).unwrap());
        let lock = Lock::take(&folder.join("refs/x")).unwrap();
        assert!(!swap(&folder, "refs/x", Some(&a), None).unwrap());
        drop(lock);
        assert!(swap(&folder, "refs/x", Some(&a), None).unwrap());
        assert!(swap(&folder, "refs/y", Some(&a), Some(&b)).unwrap());
        assert_eq!(read_all(&folder).unwrap().0, Refs::from([("refs/y".into(), b)]));
    }
}
