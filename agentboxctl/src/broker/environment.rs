//! What the workload is told of its credentials, and what is kept from it.

use std::{collections::BTreeMap, ffi::OsString};

use agentbox_policies::{Moment, Network, Policy};
use anyhow::{Context, Result, bail, ensure};

use super::{Broker, Credential, Key, Repository, Service, Sight, Source};
use crate::{proxy, run::Workload, terminal::say};

type Variables = BTreeMap<String, String>;

/// The credentials that this run will have. No key is fetched yet.
pub fn select(
    mut credentials: Vec<Credential>,
    workload: &mut Workload,
    sight: Sight<'_>,
) -> Result<Vec<Credential>> {
    credentials.retain(|it| !it.is_optional || it.parts().0.absence().is_none());
    let mut taken = BTreeMap::new();
    for credential in &credentials {
        check(credential, workload, sight).with_context(|| credential.unusable())?;
        for variable in credential.variables.keys() {
            if let Some(other) = taken.insert(variable, &credential.name) {
                bail!("the credentials {other} and {} both set {variable}", credential.name);
            }
            workload.environment.remove(variable);
        }
        if let Source::Variable(names) = credential.parts().0 {
            workload.environment.retain(|name, _| !names.contains(name));
        }
    }
    Ok(credentials)
}

fn check(credential: &Credential, workload: &Workload, sight: Sight<'_>) -> Result<()> {
    let source = credential.parts().0;
    if let Some(absence) = source.absence() {
        bail!(absence);
    }
    // Replacing it would send a key that is meant for one server to another.
    for (name, template) in &credential.variables {
        ensure!(
            !template.contains("{url}") || !workload.environment.contains_key(name),
            "{name} must lead to the broker, but is given another value; \
             leave it out, and write that address as the credential's \"upstream:\""
        );
    }
    source.check(workload, sight)
}

/// Keeps the key from getting in under another name.
pub(super) fn withhold(credential: &Credential, key: &Key, workload: &mut Workload) -> Result<()> {
    ensure!(
        !workload.command.iter().any(|word| key.is_in(word.as_encoded_bytes())),
        "its key is on the sandbox's command line; remove it there"
    );
    workload.environment.retain(|name, value| {
        let holds_key = key.is_in(value.as_bytes());
        if holds_key {
            say(format_args!("{name} is not passed on: it holds the key of {}", credential.name));
        }
        !holds_key
    });
    Ok(())
}

/// Gives the workload its base URLs and stand-ins. The credentials' `args` go in at `args_at`.
pub fn announce(
    broker: &Broker,
    port: u16,
    network: &Network,
    workload: &mut Workload,
    args_at: Option<usize>,
) {
    let variables = &mut workload.environment;
    let mut args = Vec::new();
    for service in &broker.services {
        let (credential, url) = (&service.credential, service.url(port));
        let fill =
            |it: &String| it.replace("{url}", &url).replace("{key}", service.stand_in.as_str());
        variables.extend(credential.variables.iter().map(|(name, it)| (name.clone(), fill(it))));
        args.extend(credential.args.iter().map(fill).map(OsString::from));
        if credential.limits.is_git {
            redirect_git(service, &url, network, variables);
        }
    }
    if let Some(at) = args_at {
        workload.command.splice(at..at, args);
    }
    if proxy::VARIABLES.iter().any(|name| variables.contains_key(*name)) {
        bypass_proxy(variables);
    }
}

/// Keeps requests for the broker from going to the workload's proxy.
fn bypass_proxy(variables: &mut Variables) {
    let names = ["no_proxy", "NO_PROXY"];
    let either = names.iter().find_map(|name| variables.get(*name)).cloned();
    for name in names {
        let list = match variables.get(name).or(either.as_ref()) {
            // Most clients take a star for every host only if it stands alone.
            Some(list) if list == "*" => list.clone(),
            Some(list) => format!("{list},127.0.0.1"),
            None => "127.0.0.1".into(),
        };
        variables.insert(name.into(), list);
    }
}

fn redirect_git(service: &Service, url: &str, network: &Network, variables: &mut Variables) {
    let endpoint = service.credential.parts().1;
    // A sandbox that may reach the host itself goes on cloning its other repositories directly.
    let is_open = Policy::from(network).decide(&endpoint.destination, Moment(0)).is_ok();
    let stems = match &service.credential.limits.repositories {
        Some(named) if is_open => named.iter().map(Repository::stem).collect(),
        _ => vec![""],
    };
    let (host, path) = (endpoint.host(), endpoint.url.path().trim_end_matches('/'));
    for stem in stems {
        let scp_path = format!("{path}/{stem}");
        for spelling in [
            format!("{}/{stem}", endpoint.base()),
            format!("ssh://git@{host}{path}/{stem}"),
            format!("git@{host}:{}", &scp_path[1..]),
        ] {
            configure_git(variables, format!("url.{url}/{stem}.insteadOf"), spelling);
        }
    }
    let header = format!("Authorization: Bearer {}", service.stand_in.as_str());
    configure_git(variables, format!("http.{url}/.extraHeader"), header);
}

/// Adds to the settings that git reads from variables, after those that the user gave.
fn configure_git(variables: &mut Variables, key: String, value: String) {
    let count = variables.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u32>().ok());
    let count = u64::from(count.unwrap_or(0));
    variables.insert(format!("GIT_CONFIG_KEY_{count}"), key);
    variables.insert(format!("GIT_CONFIG_VALUE_{count}"), value);
    variables.insert("GIT_CONFIG_COUNT".into(), (count + 1).to_string());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bypassed(given: &[(&str, &str)]) -> String {
        let mut variables = given.iter().map(|&(name, list)| (name.into(), list.into())).collect();
        bypass_proxy(&mut variables);
        format!("{} {}", variables["no_proxy"], variables["NO_PROXY"])
    }

    #[test]
    fn the_broker_is_added_to_what_bypasses_a_proxy_and_nothing_is_taken_away() {
        assert_eq!(bypassed(&[]), "127.0.0.1 127.0.0.1");
        assert_eq!(bypassed(&[("NO_PROXY", "*")]), "* *");
        assert_eq!(bypassed(&[("no_proxy", "a"), ("NO_PROXY", "b")]), "a,127.0.0.1 b,127.0.0.1");
    }
}
