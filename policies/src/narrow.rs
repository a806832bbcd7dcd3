//! The request rules that make a preset read-only, or hold GitHub to one repository.

use crate::{
    Rule,
    http::{Access, RequestFilter},
};

const SSH_PORT: u16 = 22;
/// A fetch is a POST, so of the presets that we know, only these may have one.
const GIT_HOSTING: [&str; 5] = ["bitbucket", "cargo", "github", "gitlab", "huggingface"];
const REGISTRIES: [&str; 3] = ["apt", "npm", "pypi"];
const FORMS: &str = "after the colon write read-only, or for github OWNER/REPOSITORY or OWNER/*, \
    with :read-write if it may be changed";

/// `limit` is what follows the colon in the preset's name.
pub(crate) fn preset(
    name: &str,
    is_shipped: bool,
    rules: &[Rule],
    limit: &str,
) -> Result<Vec<Rule>, String> {
    let web = rules.iter().filter(|rule| rule.ports().is_none() || !rule.has_tcp_port(SSH_PORT));
    let limited: Vec<_> = match limit {
        "read-only" => {
            let has_git =
                GIT_HOSTING.contains(&name) || !(is_shipped || REGISTRIES.contains(&name));
            web.map(|rule| read_only(rule, has_git)).collect()
        }
        _ if name == "github" => {
            let (repository, access) = parse_repository(limit).ok_or(FORMS)?;
            web.map(|rule| on_github(rule, &repository, access)).collect()
        }
        _ => return Err(FORMS.into()),
    };
    Ok(limited.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// What is left of a rule when only downloads and git's fetches may pass.
fn read_only(rule: &Rule, has_git: bool) -> Result<Vec<Rule>, String> {
    let Some(own) = rule.requests() else {
        let filters = [RequestFilter::reading(), RequestFilter::git(Access::ReadOnly)];
        return filters
            .into_iter()
            .take(1 + usize::from(has_git))
            .map(|filter| rule.limited_to(filter))
            .collect();
    };
    let mut filter = RequestFilter { git: own.git.and(Some(Access::ReadOnly)), ..own.clone() };
    if filter.git.is_none() {
        filter.methods = RequestFilter::reading().methods;
        filter.methods.retain(|method| own.methods.is_empty() || own.methods.contains(method));
        if filter.methods.is_empty() {
            return Ok(Vec::new());
        }
    }
    Ok(vec![rule.limited_to(filter)?])
}

fn parse_repository(text: &str) -> Option<(String, Access)> {
    let (name, word) = text.split_once(':').unwrap_or((text, "read-only"));
    let (_, access) = Access::WORDS.into_iter().find(|(known, _)| *known == word)?;
    let name = name
        .strip_suffix("/*")
        .filter(|it| is_name(it))
        .map(str::to_owned)
        .or_else(|| github_repository(name))?;
    Some((name, access))
}

/// `OWNER/NAME`, if the text is that, with or without `.git`.
pub(crate) fn github_repository(text: &str) -> Option<String> {
    let text = text.strip_suffix(".git").unwrap_or(text);
    let (owner, name) = text.split_once('/')?;
    (is_name(owner) && is_name(name)).then(|| text.into())
}

fn is_name(text: &str) -> bool {
    (1..=100).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && !text.chars().all(|c| c == '.')
}

/// `repository` may be an owner alone.
fn on_github(rule: &Rule, repository: &str, access: Access) -> Result<Vec<Rule>, String> {
    if rule.requests().is_some() {
        return Err(format!("its rule {rule} is already limited; write the rules yourself"));
    }
    let below = |prefix: &str, filter| RequestFilter {
        paths: vec![format!("{prefix}/{repository}")],
        ignore_case: true,
        ..filter
    };
    let api = match access {
        Access::ReadOnly => RequestFilter::reading(),
        Access::ReadWrite => RequestFilter::default(),
    };
    let filters = match &*rule.target().to_string() {
        "github.com" => {
            vec![below("", RequestFilter::reading()), below("", RequestFilter::git(access))]
        }
        "api.github.com" => vec![below("/repos", api)],
        "codeload.github.com" | "raw.githubusercontent.com" => {
            vec![below("", RequestFilter::reading())]
        }
        "gist.githubusercontent.com" => Vec::new(),
        // Release assets and large files have signed URLs that name no repository.
        _ => vec![RequestFilter::reading()],
    };
    filters.into_iter().map(|filter| rule.limited_to(filter)).collect()
}
