//! What a credential may be used for. Nothing here does I/O.

use std::fmt;

use hyper::Method;
use url::form_urlencoded;

use super::path::{is_below, normalise};

/// Some servers take the method from one of these parameters.
const METHOD_PARAMETERS: [&str; 3] = ["_method", "$httpMethod", "$method"];
const ONLY_GIT: &str = "is for git's fetches and pushes only";

/// `None` is no limit, and an empty list allows nothing.
#[derive(Clone, Default)]
pub struct Limits {
    pub methods: Option<Vec<Method>>,
    pub paths: Option<Vec<String>>,
    /// Only git's fetches and pushes pass.
    pub is_git: bool,
    pub repositories: Option<Vec<Repository>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

#[derive(Clone)]
pub struct Repository {
    /// Normal, with a slash in front and no `.git`. A last segment of `*` stands for any one.
    path: String,
    access: Access,
}

impl Limits {
    /// `path` is normal. The error is a clause that can follow the credential's name.
    pub fn judge(&self, method: &Method, path: &str, query: &str) -> Result<(), String> {
        // The one would echo the key, and the other would escape every limit.
        if matches!(&*method.as_str().to_ascii_uppercase(), "TRACE" | "CONNECT") {
            return Err("is never used for this method".into());
        }
        if let Some(methods) = &self.methods {
            let mut parameters = form_urlencoded::parse(query.as_bytes());
            if !methods.contains(method) || parameters.any(|p| METHOD_PARAMETERS.contains(&&*p.0)) {
                return Err(format!("is limited to the methods {}", list(methods)));
            }
        }
        if let Some(paths) = &self.paths
            && !paths.iter().any(|prefix| is_below(path, prefix))
        {
            return Err(format!("is limited to the paths {}", list(paths)));
        }
        if self.is_git { self.judge_git(method, path, query) } else { Ok(()) }
    }

    fn judge_git(&self, method: &Method, path: &str, query: &str) -> Result<(), String> {
        let (end, needed) = match (method.as_str(), query) {
            ("GET", "service=git-upload-pack") => ("/info/refs", Access::ReadOnly),
            ("GET", "service=git-receive-pack") => ("/info/refs", Access::ReadWrite),
            ("POST", "") if path.ends_with("/git-upload-pack") => {
                ("/git-upload-pack", Access::ReadOnly)
            }
            ("POST", "") => ("/git-receive-pack", Access::ReadWrite),
            _ => return Err(ONLY_GIT.into()),
        };
        let path = path.strip_suffix(end).ok_or(ONLY_GIT)?;
        let Some(repositories) = &self.repositories else { return Ok(()) };
        let mut named = repositories.iter().filter(|repository| repository.is_at(path)).peekable();
        if named.peek().is_none() {
            Err(format!("is limited to the repositories {}", list(repositories)))
        } else if named.any(|repository| repository.access >= needed) {
            Ok(())
        } else {
            Err("is read-only for this repository".into())
        }
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("methods", self.methods.as_deref().map(list)),
            ("paths", self.paths.as_deref().map(list)),
            ("repositories", self.repositories.as_deref().map(list)),
        ];
        let mut given = lists.into_iter().filter_map(|(label, list)| Some((label, list?)));
        given.try_for_each(|(label, list)| write!(f, "; {label} {list}"))
    }
}

fn list<T: ToString>(items: &[T]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(T::to_string)).join(", "))
}

impl Repository {
    pub fn new(name: &str, access: Access) -> Result<Self, &'static str> {
        let bare = name.trim_matches('/');
        let path = normalise(bare.strip_suffix(".git").unwrap_or(bare)).ok().filter(|path| {
            path != "/" && !path.strip_suffix("/*").unwrap_or(path).contains(['*', ':', '@'])
        });
        Ok(Self { path: path.ok_or("write owner/repository or owner/*, with no host")?, access })
    }

    /// What the paths of all that it names start with, less the first slash.
    pub fn stem(&self) -> &str {
        self.path[1..].trim_end_matches('*')
    }

    fn is_at(&self, path: &str) -> bool {
        let path = path.strip_suffix(".git").unwrap_or(path);
        match self.path.strip_suffix('*') {
            Some(owner) => path.strip_prefix(owner).is_some_and(|name| !name.contains(['/', '%'])),
            None => path == self.path,
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = if self.access == Access::ReadOnly { "read-only" } else { "read-write" };
        write!(f, "{} ({access})", &self.path[1..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(limits: &Limits, request: &str) -> bool {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        limits.judge(&method.parse().unwrap(), path, query).is_ok()
    }

    #[test]
    fn git_is_held_to_its_repositories_and_to_their_access() {
        let named = [("a/read.git", Access::ReadOnly), ("b/*", Access::ReadWrite)];
        let repositories = named.map(|(name, access)| Repository::new(name, access).unwrap());
        let limits =
            Limits { is_git: true, repositories: Some(repositories.into()), ..Limits::default() };
        for (request, expected) in [
            ("GET /a/read/info/refs?service=git-upload-pack", true),
            ("POST /a/read.git/git-upload-pack", true),
            ("POST /b/any.git/git-receive-pack", true),
            ("POST /a/read.git/git-receive-pack", false),
            ("GET /a/read/info/refs?service=git-receive-pack", false),
            ("GET /a/read/info/refs?service=git-upload-pack&service=git-receive-pack", false),
            ("POST /a/read/git-receive-pack/git-upload-pack", false),
            ("POST /a/reader/git-upload-pack", false),
            ("POST /b/c%2Fd/git-upload-pack", false),
            ("POST /b/any/settings", false),
        ] {
            assert_eq!(passes(&limits, request), expected, "{request}");
        }
    }

    #[test]
    fn a_method_cannot_be_smuggled_in_the_query_and_trace_never_passes() {
        let limits = Limits { methods: Some(vec![Method::POST]), ..Limits::default() };
        assert!(passes(&limits, "POST /a?b=c") && !passes(&limits, "POST /a?%5Fmethod=DELETE"));
        assert!(passes(&Limits::default(), "PUT /") && !passes(&Limits::default(), "TRACE /"));
    }
}
