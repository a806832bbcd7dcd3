//! The verdict on one HTTP request.

use crate::{
    DomainName, Rule,
    http::{Request, RequestFilter, parse_method},
};

const MAX_SUGGESTED_PATH_BYTES: usize = 200;

/// All the rules that bear on the requests to one port of one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestPolicy {
    /// The sandbox's allow rules. A plain one allows every request.
    pub allow: Vec<Rule>,
    /// The sandbox's deny rules for requests.
    pub deny: Vec<Rule>,
    /// The administrator's deny rules for requests.
    pub forbidden: Vec<Rule>,
    /// The allow rules of the administrator's ceiling, if there is one.
    pub ceiling: Option<Vec<Rule>>,
    /// What `allow` lacks is only to be logged.
    pub is_audit: bool,
}

/// Why a request is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestRefusal {
    /// No allow rule matches it.
    Unlisted,
    /// This deny rule of the sandbox's matches it.
    DenyRule(Rule),
    /// The administrator allows it to no sandbox.
    Ceiling,
}

impl RequestPolicy {
    /// Ignores audit mode.
    pub fn judge(&self, request: &Request) -> Result<(), RequestRefusal> {
        self.judge_bounds(request)?;
        allows(&self.allow, request).then_some(()).ok_or(RequestRefusal::Unlisted)
    }

    /// For a request that needs no allow rule.
    pub fn judge_bounds(&self, request: &Request) -> Result<(), RequestRefusal> {
        let denies = |rule: &&Rule| rule.requests().is_none_or(|it| it.resembles(request));
        if self.forbidden.iter().any(|rule| denies(&rule))
            || self.ceiling.as_ref().is_some_and(|ceiling| !allows(ceiling, request))
        {
            return Err(RequestRefusal::Ceiling);
        }
        self.deny.iter().find(denies).map_or(Ok(()), |it| Err(RequestRefusal::DenyRule(it.clone())))
    }

    /// Whether the verdict can differ between requests.
    pub fn is_selective(&self) -> bool {
        let is_limited = |rules: &[Rule]| rules.iter().all(|rule| rule.requests().is_some());
        is_limited(&self.allow)
            || self.ceiling.as_deref().is_some_and(is_limited)
            || !(self.deny.is_empty() && self.forbidden.is_empty())
    }
}

/// Whether these allow rules, all for the request's host and port, allow it.
pub fn allows(rules: &[Rule], request: &Request) -> bool {
    request.methods().all(|method| {
        rules.iter().any(|rule| rule.requests().is_none_or(|it| it.admits(request, method)))
    })
}

impl Rule {
    /// A narrow rule that allows a request. The path is cut before anything that would need quotes.
    pub fn for_request(name: &DomainName, port: u16, request: &Request) -> Option<Self> {
        let host =
            if matches!(port, 80 | 443) { name.to_string() } else { format!("{name}:{port}") };
        let (filter, path) = match request.git() {
            Some((repository, access)) => (RequestFilter::git(access), repository),
            None => {
                let methods = request.methods().map(parse_method).collect::<Result<_, _>>().ok()?;
                (RequestFilter { methods, ..RequestFilter::default() }, &*request.path)
            }
        };
        // A shorter path would open more than was asked for. These stand safely in single quotes.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/.-_~%@+=,:;()!$&".contains(c);
        if path.len() > MAX_SUGGESTED_PATH_BYTES || !path.chars().all(is_plain) {
            return None;
        }
        let path = RequestFilter::parse_path(path).ok()?;
        // Without `exact`, the root would stand for the whole host.
        let filter = RequestFilter { exact: request.path == "/", paths: vec![path], ..filter };
        let rule = Self::parse_plain(&host).ok()?.limited_to(filter).ok()?;
        let rule = rule.to_string().parse().ok()?;
        allows(std::slice::from_ref(&rule), request).then_some(rule)
    }
}
