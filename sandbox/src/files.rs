//! The files in a running sandbox, through its init.

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use agentbox_init::{FileAction, FileTask};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{
    connection::UNEXPECTED,
    control::Control,
    error::{Error, Result},
    process::Process,
    pump::CHUNK,
    streams::Pipes,
};

/// A path is resolved inside, from the workspace and with the sandbox's rights.
pub struct Files {
    control: Arc<Control>,
    within: Vec<OsString>,
}

/// An entry of a folder, as the sandbox describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileEntry {
    /// Any bytes but NUL and a slash, and neither `.` nor `..`.
    pub name: OsString,
    /// Its type and rights, as `lstat` gives them.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// In Unix seconds.
    pub modified: i64,
}

impl Files {
    pub(crate) fn new(control: Arc<Control>) -> Self {
        Self { control, within: Vec::new() }
    }

    /// Makes a path that leads outside these folders fail, with [`ErrorKind::CrossesDevices`]. This is
    /// no barrier to the sandbox, which can copy any of its files there.
    #[must_use]
    pub fn within(self, folders: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { within: folders.into_iter().map(Into::into).collect(), ..self }
    }

    /// Copies a regular file of at most `limit` bytes out.
    pub async fn read(
        &self,
        path: impl AsRef<Path>,
        into: impl AsyncWrite + Unpin,
        limit: u64,
    ) -> Result<()> {
        self.receive(FileAction::Read, path.as_ref(), into, limit).await
    }

    /// Replaces a file in one step, and makes the folders above it. After an error it is as it was.
    pub async fn write(&self, path: impl AsRef<Path>, from: impl AsyncRead + Unpin) -> Result<()> {
        self.send(FileAction::Replace, path.as_ref(), from).await
    }

    /// Adds to the end of a file, which is made if it is missing. After an error, part may have been added.
    pub async fn append(&self, path: impl AsRef<Path>, from: impl AsyncRead + Unpin) -> Result<()> {
        self.send(FileAction::Append, path.as_ref(), from).await
    }

    /// A folder's entries by name, unless they take more than about `limit` bytes.
    pub async fn list(&self, folder: impl AsRef<Path>, limit: u64) -> Result<Vec<FileEntry>> {
        let mut listing = Vec::new();
        self.receive(FileAction::List, folder.as_ref(), &mut listing, limit).await?;
        let lines = listing.split(|&byte| byte == 0).filter(|line| !line.is_empty());
        let mut entries: Vec<_> =
            lines.map(FileEntry::parse).collect::<Option<_>>().ok_or(UNEXPECTED)?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    async fn receive(
        &self,
        action: FileAction,
        path: &Path,
        mut into: impl AsyncWrite + Unpin,
        limit: u64,
    ) -> Result<()> {
        let (copier, Pipes { stdout, .. }) = self.start(action, path).await?;
        let mut content = tokio::io::BufReader::with_capacity(CHUNK, stdout).take(limit);
        tokio::io::copy_buf(&mut content, &mut into).await?;
        if content.into_inner().read(&mut [0]).await? > 0 {
            return Err(Error::TooLarge(limit));
        }
        finish(&copier, path).await
    }

    async fn send(
        &self,
        action: FileAction,
        path: &Path,
        mut from: impl AsyncRead + Unpin,
    ) -> Result<()> {
        let (copier, Pipes { mut stdin, .. }) = self.start(action, path).await?;
        let mut piece = vec![0; CHUNK];
        loop {
            let length = from.read(&mut piece).await?;
            let sent = async {
                stdin.write_u32(length as u32).await?;
                stdin.write_all(&piece[..length]).await
            };
            // If the other end gave up, it knows why.
            if sent.await.is_err() || length == 0 {
                return finish(&copier, path).await;
            }
        }
    }

    async fn start(&self, action: FileAction, path: &Path) -> Result<(Process, Pipes)> {
        let task = FileTask { action, path: path.into(), within: self.within.clone() };
        self.control.start_file(task).await
    }
}

impl FileEntry {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (mode, size, modified) =
            (text()?.parse().ok()?, text()?.parse().ok()?, text()?.parse().ok()?);
        let name = OsStr::from_bytes(fields.next()?);
        let is_plain = Path::new(name).file_name() == Some(name);
        is_plain.then(|| Self { name: name.into(), mode, size, modified })
    }
}

async fn finish(copier: &Process, path: &Path) -> Result<()> {
    let cause = match copier.ending().await?.ok_or(Error::Ended)?.status.into() {
        0 => return Ok(()),
        libc::ENXIO => io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"),
        libc::EXDEV => {
            io::Error::new(ErrorKind::CrossesDevices, "it is outside the allowed folders")
        }
        129.. => io::Error::new(ErrorKind::Interrupted, "the copy was killed"),
        errno => io::Error::from_raw_os_error(errno),
    };
    Err(Error::File { path: path.into(), cause: cause.into() })
}
