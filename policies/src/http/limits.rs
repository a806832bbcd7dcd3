//! Which requests a credential may be used for.

use std::fmt;

use super::{
    git::{self, Access},
    path::{is_below, normalise_path},
    request::overrides_method,
};

const ONLY_GIT: &str = "is for git's fetches and pushes only";

/// The requests that are allowed. `None` is no limit, and an empty list allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The allowed methods, in upper case.
    pub methods: Option<Vec<String>>,
    /// The allowed path prefixes, as [`normalise_path`] returns them.
    pub paths: Option<Vec<String>>,
    /// Only git's fetches and pushes pass.
    pub is_git: bool,
    /// The repositories that git may use.
    pub repositories: Option<Vec<Repository>>,
}

/// A git repository, or all those of one owner, and the access to it.
#[derive(Clone, Debug)]
pub struct Repository {
    /// Normal, with a slash in front and no `.git`. A last segment of `*` stands for any one.
    path: String,
    access: Access,
}

impl Limits {
    /// Checks a request whose `path` is normalised. The error is a clause that can follow the credential's name.
    pub fn check(&self, method: &str, path: &str, query: &str) -> Result<(), String> {
        // TRACE would echo the key, and a CONNECT tunnel would escape every limit.
        if matches!(&*method.to_ascii_uppercase(), "TRACE" | "CONNECT") {
            return Err("is never used for this method".into());
        }
        if let Some(methods) = &self.methods
            && (!methods.iter().any(|it| it == method) || overrides_method(query))
        {
            return Err(format!("is limited to the methods {}", list(methods)));
        }
        if let Some(paths) = &self.paths
            && !paths.iter().any(|prefix| is_below(path, prefix))
        {
            return Err(format!("is limited to the paths {}", list(paths)));
        }
        if self.is_git { self.check_git(method, path, query) } else { Ok(()) }
    }

    fn check_git(&self, method: &str, path: &str, query: &str) -> Result<(), String> {
        let (path, needed) = git::transfer(method, path, query).ok_or(ONLY_GIT)?;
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
    /// Parses `owner/repository` or `owner/*`.
    pub fn new(name: &str, access: Access) -> Result<Self, &'static str> {
        let bare = name.trim_matches('/');
        let path = normalise_path(bare.strip_suffix(".git").unwrap_or(bare)).ok().filter(|path| {
            path != "/" && !path.strip_suffix("/*").unwrap_or(path).contains(['*', ':', '@'])
        });
        Ok(Self { path: path.ok_or("write owner/repository or owner/*, with no host")?, access })
    }

    /// The common prefix of the matching repositories' paths, without the leading slash.
    pub fn prefix(&self) -> &str {
        self.path[1..].trim_end_matches('*')
    }

    fn is_at(&self, path: &str) -> bool {
        match self.path.strip_suffix('*') {
            Some(owner) => path.strip_prefix(owner).is_some_and(|name| !name.contains(['/', '%'])),
            None => path == self.path,
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", &self.path[1..], self.access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(limits: &Limits, request: &str) -> bool {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        limits.check(method, path, query).is_ok()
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
        let limits = Limits { methods: Some(vec!["POST".into()]), ..Limits::default() };
        assert!(passes(&limits, "POST /a?b=c") && !passes(&limits, "POST /a?%5Fmethod=DELETE"));
        assert!(passes(&Limits::default(), "PUT /") && !passes(&Limits::default(), "TRACE /"));
    }
}
