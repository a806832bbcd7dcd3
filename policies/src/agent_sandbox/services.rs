//! The entries of `services`.

use super::secret::Secret;
use crate::{
    Node, Presets, Rule, Section,
    http::{Access, Query, RequestFilter},
    narrow::github_repository,
};

const ENTRY: &[&str] = &["name", "readonly", "merge_mode", "repos", "git", "api"];
const NAME: &str = "the name of a service";
const GIT_USER: &str = "x-access-token";
const ACCESS: [(&str, Access); 2] = [("read", Access::ReadOnly), ("readwrite", Access::ReadWrite)];

#[derive(Default)]
pub(super) struct Service {
    name: String,
    /// A preset that stands for it, which may be the user's own.
    pub preset: Option<String>,
    pub rules: Vec<Rule>,
    pub secret: Option<Secret>,
}

pub(super) fn read(list: Node<'_>) -> Vec<Service> {
    let (shipped, mut services) = (Presets::builtin(), Vec::<Service>::new());
    for item in list.items().into_iter().take_while(|item| item.count_rule()) {
        if !item.is_mapping() {
            services.extend(item.parse(NAME, |name| whole(&shipped, name, false)));
            continue;
        }
        let entry = item.section(ENTRY);
        let is_read_only = entry.get("readonly").flag().unwrap_or(false);
        let named = entry.get("name").parse(NAME, |name| whole(&shipped, name, is_read_only));
        let Some(mut service) = named else {
            item.add_problem("this entry needs a service; add \"name:\"");
            continue;
        };
        if ["repos", "git", "api"].iter().any(|key| !entry.get(key).is_null()) {
            if service.name != "github" || !entry.get("readonly").is_null() {
                item.add_problem(
                    "\"repos\", \"git\" and \"api\" are for github, and take the place of \"readonly\"",
                );
            }
            service = repositories(item, &entry);
        }
        if entry.get("merge_mode").choice(&[("replace", ())]).is_some() {
            services.retain(|earlier| earlier.name != service.name);
        }
        services.push(service);
    }
    services
}

/// That proxy passes no SSH, so a preset's other ports are left out.
fn whole(shipped: &Presets, name: &str, is_read_only: bool) -> Result<Service, String> {
    let Some(preset) = shipped.get(name) else {
        let preset = if is_read_only { format!("{name}:read-only") } else { name.into() };
        return Ok(Service { name: name.into(), preset: Some(preset), ..Service::default() });
    };
    let web = Vec::from_iter(preset.allow.iter().filter(|rule| rule.ports().is_none()));
    let service = Service { name: preset.name.clone(), ..Service::default() };
    if !is_read_only && web.len() == preset.allow.len() {
        return Ok(Service { preset: Some(name.into()), ..service });
    }
    let filter = if is_read_only { RequestFilter::reading() } else { RequestFilter::default() };
    let rules = web.iter().map(|rule| rule.limited_to(filter.clone()));
    Ok(Service { rules: rules.collect::<Result<_, _>>()?, ..service })
}

fn repositories(item: Node<'_>, entry: &Section<'_>) -> Service {
    let name = |text| github_repository(text).ok_or("write owner/name");
    let listed =
        entry.get("repos").items().into_iter().take_while(|it| (0..4).all(|_| it.count_rule()));
    let names = Vec::from_iter(listed.filter_map(|it| it.parse("owner/name", name)));
    let (git, api) =
        (entry.get("git").section(&["access", "auth"]), entry.get("api").section(&["access"]));
    let [git_access, api_access] = [&git, &api].map(|it| it.get("access").choice(&ACCESS));
    if names.is_empty() || git_access.or(api_access).is_none() {
        item.add_problem("this entry needs \"repos:\", and \"access:\" under \"git:\" or \"api:\"");
    }
    let for_each = |access: Option<Access>, rules: fn(&str, Access) -> Vec<Rule>| {
        Vec::from_iter(names.iter().flat_map(|name| Some(rules(name, access?))).flatten())
    };
    let (for_git, for_api) = (for_each(git_access, git_rules), for_each(api_access, api_rules));
    let secret = git_secret(git.get("auth"), &for_git);
    Service { name: "github".into(), preset: None, rules: [for_api, for_git].concat(), secret }
}

fn git_secret(node: Node<'_>, rules: &[Rule]) -> Option<Secret> {
    let auth = Some(node).filter(|it| !it.is_null())?.section(&["secret", "client_shim"]);
    let shim = auth.get("client_shim").section(&["kind"]).get("kind");
    Some(Secret {
        name: Secret::name_in(node, auth.get("secret"))?,
        header: "Authorization".into(),
        username: Some(GIT_USER.into()),
        // With the shim, git there sends a made-up password for the proxy to replace.
        replaces: shim.choice(&[("git-askpass", true)]).unwrap_or(false),
        rules: rules.into(),
    })
}

fn api_rules(repository: &str, access: Access) -> Vec<Rule> {
    let methods = match access {
        Access::ReadOnly => RequestFilter::reading(),
        Access::ReadWrite => RequestFilter::default(),
    };
    let paths = vec![format!("/repos/{repository}")];
    Vec::from_iter(on("api.github.com", RequestFilter { paths, ..methods }))
}

/// The two requests of a fetch, and those of a push. Unlike our `git:`, these leave out Git LFS.
fn git_rules(repository: &str, access: Access) -> Vec<Rule> {
    let services = match access {
        Access::ReadOnly => &["git-upload-pack"][..],
        Access::ReadWrite => &["git-upload-pack", "git-receive-pack"],
    };
    let at = |end: &str, filter| {
        let paths = ["", ".git"].map(|suffix| format!("/{repository}{suffix}/{end}")).into();
        on("github.com", RequestFilter { paths, exact: true, ..filter })
    };
    let steps = services.iter().flat_map(|service| {
        let query = Some(Query::parse(&format!("service={service}")));
        [
            at("info/refs", RequestFilter { query, ..RequestFilter::reading() }),
            at(service, RequestFilter::methods(&["POST"])),
        ]
    });
    steps.flatten().collect()
}

fn on(host: &str, filter: RequestFilter) -> Option<Rule> {
    Rule::parse_plain(host).ok()?.limited_to(RequestFilter { ignore_case: true, ..filter }).ok()
}
