//! npm's registry, and those of its scopes.

use anyhow::Result;
use serde_json::Value;
use url::Url;

use super::{
    hosts::{Hosts, public},
    index::{self, Page},
    place::Place,
};

/// `config get` and `--json` withhold a URL that has a password; this masks the password.
const SETTINGS: &str = "npm config list --long --no-update-notifier --logs-max=0";
/// Small, and so widely used that every mirror has it.
const SAMPLE: &str = "ms";

pub async fn discover(place: &Place<'_>, hosts: &mut Hosts) -> Result<Option<String>> {
    let listing = place.ask(SETTINGS).await?;
    let settings = Vec::from_iter(listing.lines().filter_map(setting));
    let value = |name| settings.iter().find(|(key, _)| *key == name).map(|(_, value)| &**value);
    let default = listing
        .lines()
        .find_map(|line| setting(line.strip_prefix("; ")?).filter(|s| s.0 == "registry"));
    let default = default.and_then(|(_, url)| Url::parse(&url).ok());

    let mut mirror = String::new();
    for (key, url) in &settings {
        let scoped = key.starts_with('@') && key.ends_with(":registry");
        let Ok(url) = Url::parse(url).as_ref().map(public) else { continue };
        if !(scoped || *key == "registry") || !hosts.add_index(&url) {
            continue;
        }
        // npm masks what looks like a token in a path too.
        let masked = url.path().contains("***");
        if !masked && (scoped || default.as_ref().is_some_and(|default| *default != url)) {
            mirror += &format!("{key}={url}\n");
        }
        if !scoped {
            let answer = index::get(place, &index::below(&url, SAMPLE), value("cafile")).await;
            // Links to its default registry, npm sends to the mirror.
            let replaced =
                default.as_ref().filter(|_| value("replace-registry-host") != Some("never"));
            let followed = |link: &Url| replaced.is_none_or(|url| url.host() != link.host());
            hosts.add_downloads(&url, answer, |page| {
                tarballs(page).into_iter().filter(followed).collect()
            });
        }
    }
    Ok(Some(mirror).filter(|mirror| !mirror.is_empty()))
}

/// Reads `key = "value"`. A setting that is overridden is listed as a comment.
fn setting(line: &str) -> Option<(&str, String)> {
    let (key, rest) = line.split_once(" = ").filter(|_| !line.starts_with(';'))?;
    let value = serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()?;
    Some((key, value))
}

fn tarballs(page: &Page) -> Vec<Url> {
    let package: Value = serde_json::from_str(&page.text).unwrap_or_default();
    let versions = package["versions"].as_object().into_iter().flat_map(|all| all.values());
    versions
        .filter_map(|version| page.url.join(version["dist"]["tarball"].as_str()?).ok())
        .collect()
}
