//! Recognises the requests of git's HTTP protocol, and those of Git LFS.

use std::fmt;

use serde::Serialize;

use super::request::Request;

const LFS_TYPE: &str = "application/vnd.git-lfs+json";

/// What git may do with a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// Fetch.
    ReadOnly,
    /// Fetch and push.
    ReadWrite,
}

impl Access {
    /// Each with its word in a file.
    pub const WORDS: [(&str, Self); 2] =
        [("read-only", Self::ReadOnly), ("read-write", Self::ReadWrite)];
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::WORDS[*self as usize].0)
    }
}

/// For a step of a fetch or a push: the repository's path without `.git`, and the access it needs.
pub(super) fn transfer<'a>(method: &str, path: &'a str, query: &str) -> Option<(&'a str, Access)> {
    let (end, needed) = match (method, query) {
        ("GET", "service=git-upload-pack") => ("/info/refs", Access::ReadOnly),
        ("GET", "service=git-receive-pack") => ("/info/refs", Access::ReadWrite),
        ("POST", "") if path.ends_with("/git-upload-pack") => {
            ("/git-upload-pack", Access::ReadOnly)
        }
        ("POST", "") => ("/git-receive-pack", Access::ReadWrite),
        _ => return None,
    };
    Some((without_suffix(path.strip_suffix(end)?), needed))
}

fn without_suffix(repository: &str) -> &str {
    repository.strip_suffix(".git").unwrap_or(repository)
}

impl Request {
    /// The repository that this is one of git's requests for, and the access that it needs.
    pub fn git(&self) -> Option<(&str, Access)> {
        let Some((repository, rest)) = self.path.split_once(".git/info/lfs/") else {
            return transfer(&self.method, &self.path, &self.query).filter(|_| self.is_gits());
        };
        // A batch only names objects. Their content goes up in other requests.
        let reads = match &*self.method {
            "GET" => !self.sends_data,
            "POST" => rest == "objects/batch" && self.query.is_empty() && self.is_gits(),
            _ => false,
        };
        Some((repository, if reads { Access::ReadOnly } else { Access::ReadWrite }))
    }

    /// The content type that git would send with this method and path.
    pub fn gits_content_type(&self) -> &'static str {
        match self.path.rsplit('/').next() {
            Some("git-upload-pack") => "application/x-git-upload-pack-request",
            Some("git-receive-pack") => "application/x-git-receive-pack-request",
            _ => LFS_TYPE,
        }
    }

    /// An API that takes a file's name at the end of its path would take `git-upload-pack` too, but
    /// not with git's content type.
    fn is_gits(&self) -> bool {
        match &*self.method {
            "GET" => !self.sends_data,
            _ => self.content_type.split(';').next() == Some(self.gits_content_type()),
        }
    }
}
