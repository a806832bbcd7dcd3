//! Files in folders that a sandbox can write to. No path here may have a link in it, so the sandbox
//! cannot lead the holder elsewhere, and only regular files are opened, so it cannot block it.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, FileTimes, Metadata, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::{Component, Path, PathBuf},
};

pub use rustix::fs::FileType;
use rustix::{
    fs::{
        AtFlags, CWD, Dir, Mode, OFlags, ResolveFlags, mkdirat, openat, openat2, readlinkat,
        renameat, statat, symlinkat, unlinkat,
    },
    io::Errno,
};

/// A sandbox could fill a folder with more than can be listed.
const MAX_ENTRIES: usize = 1 << 20;
/// How far folders are followed, where that takes a stack.
const MAX_DEPTH: usize = 128;

/// What is at a path.
pub enum Found {
    Nothing,
    File(File),
    Link(PathBuf),
    /// A folder, a pipe or the like.
    Other,
}

fn open(path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn parent_of(path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open(folder, OFlags::PATH | OFlags::DIRECTORY)?, name))
}

pub fn find(path: &Path) -> io::Result<Found> {
    match open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from) {
        Ok(file) if file.metadata()?.is_file() => Ok(Found::File(file)),
        Ok(_) | Err(Errno::NXIO) => Ok(Found::Other),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(Found::Nothing),
        Err(Errno::LOOP) => {
            let target = parent_of(path).and_then(|(folder, name)| readlinkat(folder, name, []));
            Ok(target.map_or(Found::Nothing, |it| Found::Link(to_path(it.as_bytes()))))
        }
        Err(error) => Err(error.into()),
    }
}

/// The content of a regular file, if there is one.
pub fn read(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let Found::File(file) = find(path)? else { return Ok(None) };
    let mut content = Vec::new();
    file.take(limit + 1).read_to_end(&mut content)?;
    if content.len() as u64 > limit {
        return Err(too_large(path, limit));
    }
    Ok(Some(content))
}

/// The one line of a small file such as `HEAD`.
pub fn read_line(path: &Path) -> Option<Vec<u8>> {
    Some(read(path, 4096).ok()??.trim_ascii_end().into())
}

/// Copies a regular file, with its mode and its time of change, to a folder of the holder's own.
/// Returns its size, if there is one.
pub fn copy(from: &Path, to: &Path, limit: u64) -> io::Result<Option<u64>> {
    let Found::File(source) = find(from)? else { return Ok(None) };
    let metadata = source.metadata()?;
    if metadata.len() > limit {
        return Err(too_large(from, limit));
    }
    let mut target = File::create(to).or_else(|_| {
        to.parent().map(fs::create_dir_all).transpose()?;
        File::create(to)
    })?;
    let size = io::copy(&mut source.take(limit), &mut target)?;
    target.set_permissions(Permissions::from_mode(metadata.mode() & 0o777 | 0o600))?;
    target.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
    Ok(Some(size))
}

/// Copies files, links and folders that are `wanted`, within a `budget` of bytes.
pub fn copy_tree(
    from: &Path,
    to: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    budget: &mut u64,
) -> io::Result<()> {
    match find(from)? {
        Found::Nothing => {}
        Found::Link(target) => std::os::unix::fs::symlink(target, to)?,
        Found::File(_) => *budget -= copy(from, to, *budget)?.unwrap_or(0),
        Found::Other => {
            fs::create_dir_all(to)?;
            for (name, _) in list(from)?.into_iter().filter(|it| wanted(&from.join(&it.0))) {
                copy_tree(&from.join(&name), &to.join(&name), wanted, budget)?;
            }
        }
    }
    Ok(())
}

/// Whether two files, links or folders have the same content.
pub fn is_same(a: &Path, b: &Path) -> io::Result<bool> {
    let is_executable = |file: &Metadata| file.mode() & 0o100 != 0;
    Ok(match (find(a)?, find(b)?) {
        (Found::Nothing, Found::Nothing) => true,
        (Found::Link(a), Found::Link(b)) => a == b,
        (Found::File(file), Found::File(other)) => {
            let (one, two) = (file.metadata()?, other.metadata()?);
            (one.len(), is_executable(&one)) == (two.len(), is_executable(&two))
                && read(a, one.len())? == read(b, one.len())?
        }
        (Found::Other, Found::Other) => {
            let names =
                |folder| io::Result::Ok(Vec::from_iter(list(folder)?.into_iter().map(|it| it.0)));
            let (ours, theirs) = (names(a)?, names(b)?);
            ours == theirs
                && ours.iter().all(|it| is_same(&a.join(it), &b.join(it)).unwrap_or(false))
        }
        _ => false,
    })
}

/// Whether `whole` has all that `part` has, alike.
pub fn is_part_of(part: &Path, whole: &Path) -> bool {
    if ![part, whole].iter().all(|path| path.symlink_metadata().is_ok_and(|it| it.is_dir())) {
        return is_same(part, whole).unwrap_or(false);
    }
    list(part).is_ok_and(|names| {
        names.iter().all(|(name, _)| is_part_of(&part.join(name), &whole.join(name)))
    })
}

/// A folder's entries in order, or none if it is no folder.
pub fn list(folder: &Path) -> io::Result<Vec<(OsString, FileType)>> {
    let mut folder = match open(folder, OFlags::RDONLY | OFlags::DIRECTORY) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Vec::new()),
        folder => Dir::new(folder?)?,
    };
    let mut entries = Vec::new();
    while let Some(entry) = folder.read().transpose()? {
        let name = entry.file_name();
        let kind = match entry.file_type() {
            FileType::Unknown => statat(folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            kind => kind,
        };
        if entries.len() == MAX_ENTRIES {
            return Err(io::Error::other(format!("a folder has over {MAX_ENTRIES} entries")));
        } else if name != c"." && name != c".." {
            entries.push((OsString::from_vec(name.to_bytes().into()), kind));
        }
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

/// Git's lock on one file, which is released when this is dropped.
pub struct Lock {
    folder: OwnedFd,
    name: OsString,
    lock: OsString,
    file: Option<File>,
}

impl Lock {
    /// `None` if someone else has it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        Self::with_suffix(path, ".lock")
    }

    fn with_suffix(path: &Path, suffix: &str) -> io::Result<Option<Self>> {
        path.parent().map(make_folders).transpose()?;
        let (folder, name) = parent_of(path)?;
        let mut lock = name.to_owned();
        lock.push(suffix);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match openat(&folder, &lock, flags, Mode::from(0o666)) {
            Err(Errno::EXIST) => Ok(None),
            file => Ok(Some(Self { file: Some(file?.into()), folder, name: name.into(), lock })),
        }
    }

    /// Gives the file this content, in one step.
    pub fn commit(self, content: &[u8]) -> io::Result<()> {
        self.commit_with(|file| file.write_all(content))
    }

    pub fn commit_with(mut self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        self.file.as_mut().map(fill).transpose()?;
        // Git, too, takes the place of an empty folder.
        let _ = unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR);
        renameat(&self.folder, &self.lock, &self.folder, &self.name)?;
        self.file = None;
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = unlinkat(&self.folder, &self.lock, AtFlags::empty());
        }
    }
}

/// Puts a file or a link in place in one step, or removes what is there.
pub fn put(path: &Path, content: Found) -> io::Result<()> {
    match content {
        Found::File(mut source) => {
            let new = Lock::with_suffix(path, &unique_suffix("new"))?;
            new.ok_or(ErrorKind::AlreadyExists)?.commit_with(|file| {
                io::copy(&mut source, file)?;
                file.set_permissions(Permissions::from_mode(source.metadata()?.mode() & 0o777))
            })
        }
        Found::Link(target) => {
            remove(path)?;
            path.parent().map(make_folders).transpose()?;
            let (folder, name) = parent_of(path)?;
            let _ = unlinkat(&folder, name, AtFlags::REMOVEDIR);
            Ok(symlinkat(target, folder, name)?)
        }
        Found::Nothing | Found::Other => remove(path),
    }
}

/// Gives a file this content, in one step.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    Lock::with_suffix(path, &unique_suffix("new"))?.ok_or(ErrorKind::AlreadyExists)?.commit(content)
}

/// Removes a file or a link, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match parent_of(path).and_then(|(folder, name)| unlinkat(folder, name, AtFlags::empty())) {
        Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub fn remove_empty_folder(path: &Path) -> bool {
    parent_of(path).and_then(|(folder, name)| unlinkat(folder, name, AtFlags::REMOVEDIR)).is_ok()
}

/// Renames something to a name that git does not look for.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = beside(path, "disarmed");
    move_tree(path, &aside).map(|()| aside)
}

/// A name beside `path` that cannot be taken in advance.
pub fn beside(path: &Path, word: &str) -> PathBuf {
    const NAME_MAX: usize = 255;
    let (name, suffix) = (path.file_name().unwrap_or_default().as_bytes(), unique_suffix(word));
    let name = &name[..name.len().min(NAME_MAX - suffix.len())];
    path.with_file_name(to_path(&[name, suffix.as_bytes()].concat()))
}

/// Moves a file or a folder to where nothing is, on any file system.
pub fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map(make_folders).transpose()?;
    let ((old, old_name), (new, new_name)) = (parent_of(from)?, parent_of(to)?);
    match renameat(old, old_name, new, new_name) {
        Err(Errno::XDEV) if from.iter().count() > MAX_DEPTH => Err(Errno::NAMETOOLONG.into()),
        Err(Errno::XDEV) if from.symlink_metadata()?.is_dir() => {
            make_folders(to)?;
            list(from)?
                .iter()
                .try_for_each(|(name, _)| move_tree(&from.join(name), &to.join(name)))?;
            remove_empty_folder(from);
            Ok(())
        }
        Err(Errno::XDEV) => put(to, find(from)?).and_then(|()| remove(from)),
        outcome => Ok(outcome?),
    }
}

pub fn make_folders(path: &Path) -> io::Result<()> {
    match open(path, OFlags::PATH | OFlags::DIRECTORY) {
        Err(Errno::NOENT) => {
            path.parent().map(make_folders).transpose()?;
            let (folder, name) = parent_of(path)?;
            match mkdirat(folder, name, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => Ok(()),
                Err(error) => Err(error.into()),
            }
        }
        other => Ok(other.map(drop)?),
    }
}

pub fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Unlike `Path::join`, it adds no slash for an empty `rest`, and works out `..` by the text alone.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    let mut joined = PathBuf::new();
    for part in base.join(rest).components() {
        if part != Component::ParentDir {
            joined.push(part);
        } else {
            joined.pop();
        }
    }
    joined
}

fn unique_suffix(word: &str) -> String {
    format!(".{word}-{:x}", jiff::Timestamp::now().as_nanosecond())
}

fn too_large(path: &Path, limit: u64) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("{path:?} is over the limit of {limit} bytes"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_is_followed_and_no_pipe_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().canonicalize().unwrap().join(path);
        write(&at("outside/secret"), b"secret").unwrap();
        symlink(at("outside"), at("link")).unwrap();
        rustix::fs::mkfifoat(CWD, at("pipe"), Mode::RWXU).unwrap();

        assert_eq!(read(&at("outside/secret"), 6).unwrap().unwrap(), b"secret");
        assert!(read(&at("outside/secret"), 5).is_err());
        assert_eq!(read(&at("link/secret"), 6).unwrap(), None);
        assert_eq!(read(&at("pipe"), 6).unwrap(), None);
        assert!(list(&at("link")).unwrap().is_empty());
        assert!(write(&at("link/new"), b"").is_err() && remove(&at("link/secret")).is_ok());
        assert_eq!(list(&at("outside")).unwrap().len(), 1);
    }
}
