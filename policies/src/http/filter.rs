//! Which requests a rule is about.

use std::iter::successors;

use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};

use super::{
    git::Access,
    path::{MAX_LAYERS, is_below, normalise_path},
    request::{Request, overrides_method},
};
use crate::wording::quote;

const MAX_PATH_BYTES: usize = 512;

/// The conditions of a request rule, all of which must hold. The default matches every request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct RequestFilter {
    /// In upper case. Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) methods: Vec<String>,
    /// Only git's own requests match, and `paths` are those of repositories.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) git: Option<Access>,
    /// Normal. Each matches all below it, or with a final `*` all that starts like it. Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) paths: Vec<String>,
    /// Each path matches only itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) exact: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) ignore_case: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) query: Option<Query>,
    /// The allow rules of wider wildcards do not apply to this rule's host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) only: bool,
}

/// A query's parameters, decoded and sorted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        form_urlencoded::parse(text.as_bytes()).into_owned().collect()
    }

    pub fn encode(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }
}

impl FromIterator<(String, String)> for Query {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(parameters: I) -> Self {
        let mut parameters = Vec::from_iter(parameters);
        parameters.sort();
        Self(parameters)
    }
}

impl Serialize for Query {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.encode())
    }
}

impl RequestFilter {
    /// Matches these methods on any path.
    pub(crate) fn methods(methods: &[&str]) -> Self {
        Self { methods: methods.iter().map(|&it| it.into()).collect(), ..Self::default() }
    }

    pub(crate) fn reading() -> Self {
        Self::methods(&["GET", "HEAD"])
    }

    pub(crate) fn git(access: Access) -> Self {
        Self { git: Some(access), ..Self::default() }
    }

    /// Reads one of `paths` as a person wrote it.
    pub(crate) fn parse_path(text: &str) -> Result<String, String> {
        let problem = match normalise_path(text) {
            _ if !text.starts_with('/') => "does not start with a slash",
            _ if text.contains(['?', '#']) => {
                "has a query or a fragment; a query goes in \"query:\""
            }
            _ if text.contains(char::is_whitespace) => "has a space, where a comma may be missing",
            _ if text.contains(['{', '}']) || text.contains("/:") => {
                "has a placeholder, but a path includes all that is below it"
            }
            Ok(path) if path.len() > MAX_PATH_BYTES => "is too long",
            Ok(path) if path.trim_end_matches('*').contains('*') || path.ends_with("**") => {
                "can have one star, at its end; without it, a path includes all that is below it"
            }
            Ok(path) => return Ok(path),
            Err(problem) => problem,
        };
        Err(format!("the path {} {problem}; write one like /repos/acme/", quote(text)))
    }

    /// For an allow rule: whether a server can only take the request for one of these. `method` is
    /// one of [`Request::methods`].
    pub fn admits(&self, request: &Request, method: &str) -> bool {
        let path = match self.git {
            None => Some(&*request.path),
            Some(access) => request.git().filter(|it| it.1 <= access).map(|it| it.0),
        };
        let Some(path) = path else { return false };
        let fold =
            |text: &str| if self.ignore_case { text.to_ascii_lowercase() } else { text.into() };
        let has_method =
            self.methods.iter().any(|it| it == method) && !overrides_method(&request.query);
        (self.methods.is_empty() || has_method)
            && self.has_path(&fold(path), fold)
            && self.query.as_ref().is_none_or(|query| *query == Query::parse(&request.query))
    }

    /// For a deny rule: whether any server might take the request for one of these.
    pub fn resembles(&self, request: &Request) -> bool {
        let is_listed =
            |path: &str| self.has_path(path, loosen) || self.has_path(&format!("{path}/"), loosen);
        let has_path = |path: &String| match self.git {
            None => is_listed(path),
            Some(_) => {
                let mut ends =
                    ["/info/", "/git-"].into_iter().flat_map(|it| path.match_indices(it));
                ends.any(|(at, _)| is_listed(path[..at].trim_end_matches(".git")))
            }
        };
        let has_method =
            |it: &String| request.methods().any(|method| it.eq_ignore_ascii_case(method));
        let has_parameters = |Query(wanted): &Query| {
            let Query(given) = Query::parse(&request.query);
            wanted.iter().all(|parameter| given.contains(parameter))
        };
        let is_alike = (self.methods.is_empty()
            || self.methods.iter().any(has_method)
            || overrides_method(&request.query))
            && loose_readings(&request.path).iter().any(has_path)
            && self.query.as_ref().is_none_or(has_parameters);
        // Loosening can take away the very end that a pattern such as `/v1.*` looks for.
        is_alike || request.methods().any(|method| self.admits(request, method))
    }

    /// Whether it matches nothing that writes.
    pub(crate) fn only_reads(&self) -> bool {
        let reading = Self::reading().methods;
        self.git == Some(Access::ReadOnly)
            || !self.methods.is_empty() && self.methods.iter().all(|it| reading.contains(it))
    }

    /// False only if no request matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let stems = |filter: &Self| {
            Vec::from_iter(filter.paths.iter().map(|path| loosen(path.trim_end_matches('*'))))
        };
        let (ours, theirs) = (stems(self), stems(other));
        let is_near = |a: &String| theirs.iter().any(|b| a.starts_with(b) || b.starts_with(a));
        (self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|it| other.methods.contains(it)))
            && (ours.is_empty() || theirs.is_empty() || ours.iter().any(is_near))
    }

    /// `path` has been through `fold`.
    fn has_path(&self, path: &str, fold: impl Fn(&str) -> String) -> bool {
        let matches = |pattern: String| match pattern.strip_suffix('*') {
            _ if self.exact => path == pattern,
            Some(start) => path.starts_with(start),
            None => is_below(path, &pattern),
        };
        self.paths.is_empty() || self.paths.iter().map(|it| fold(it)).any(matches)
    }
}

/// A parameter reaches to the next slash, so where it ends depends on how much a server has decoded
/// by then. Tomcat reads `/;a%2Fb/admin` as `/admin`, and others as `/b/admin`.
fn loose_readings(path: &str) -> Vec<String> {
    let mut readings = vec![loosen(path)];
    let layers = successors(Some(path.to_owned()), |it| it.contains('%').then(|| decode(it)));
    for text in layers.take(MAX_LAYERS + 1).filter(|it| it.contains(';')) {
        for separators in [&['/'][..], &['/', '\\']] {
            let segments = text.split(separators).filter_map(|it| it.split(';').next());
            readings.push(loosen(&Vec::from_iter(segments).join("/")));
        }
    }
    readings
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The one form of all the spellings that some server treats alike: in any case, encoded once or
/// twice, with backslashes, with parameters after a semicolon, or with dots and slashes at the end.
fn loosen(path: &str) -> String {
    let path = decode(&decode(&decode(path))).to_lowercase();
    let segments = path.split(['/', '\\']).filter_map(|it| it.split([';', '?', '#']).next());
    let segments = segments.map(|it| it.trim_end_matches(['.', ' '])).filter(|it| !it.is_empty());
    segments.flat_map(|segment| ["/", segment]).collect()
}
