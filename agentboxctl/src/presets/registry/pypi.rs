//! pip's indexes.

use anyhow::{Context, Result};
use url::Url;

use super::{
    hosts::{Hosts, public},
    index::{self, Failure, Page},
    place::Place,
};

const PIP: &str = r#"p=$(command -v pip3 || command -v pip) || exit 127; COLUMNS=9999 "$p""#;
/// From the strongest to the weakest.
const SECTIONS: [&str; 3] = [":env:", "install", "global"];
const SAMPLE: &str = "pip/";

pub async fn discover(place: &Place<'_>, hosts: &mut Hosts) -> Result<Option<String>> {
    let listing = place.ask(&format!("{PIP} config list")).await?;
    let offline = setting(&listing, "no-index").is_some_and(|value| {
        ["1", "true", "yes", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
    });
    let authority = setting(&listing, "cert");
    let mut mirror = String::new();
    for key in ["index-url", "extra-index-url", "find-links"] {
        let is_index = key != "find-links";
        let configured = setting(&listing, key);
        let urls = match &configured {
            _ if offline && is_index => continue,
            Some(urls) => urls.clone(),
            None if key == "index-url" => default_index(place).await?,
            None => continue,
        };
        let mut kept = Vec::new();
        for url in urls.split_whitespace().flat_map(Url::parse) {
            if hosts.add_index(&url) {
                let answer = match is_index {
                    true => any_project(place, &url, authority.as_deref()).await,
                    false => index::get(place, &url, authority.as_deref()).await,
                };
                hosts.add_downloads(&url, answer, files);
                kept.push(public(&url).to_string());
            }
        }
        if configured.is_some() && !kept.is_empty() {
            mirror += &format!("{key} = {}\n", kept.join(" "));
        }
    }
    if mirror.is_empty() {
        return Ok(None);
    }
    for key in ["trusted-host", "no-index"] {
        mirror.extend(setting(&listing, key).map(|value| format!("{key} = {value}\n")));
    }
    Ok(Some(format!("[global]\n{mirror}")))
}

/// Finds `section.key='value'`, where the value is a Python string.
fn setting(listing: &str, key: &str) -> Option<String> {
    SECTIONS.iter().find_map(|section| {
        let start = format!("{section}.{key}=");
        let value = listing.lines().find_map(|line| line.strip_prefix(&start))?;
        let value = value.trim_matches(['\'', '"']).replace("\\n", " ").replace("\\t", " ");
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    })
}

/// Only the help text has it.
async fn default_index(place: &Place<'_>) -> Result<String> {
    let help = place.ask(&format!("{PIP} install --help")).await?;
    let url = || {
        let option = help.split_once("-i, --index-url")?.1;
        Some(option.split_once("(default")?.1.split_once(')')?.0.trim_start_matches(':').into())
    };
    url().context("it does not say what its default index is; set index-url")
}

/// A project's page. A private index may lack the sample, and is short enough to list.
async fn any_project(
    place: &Place<'_>,
    url: &Url,
    authority: Option<&str>,
) -> Result<Page, Failure> {
    match index::get(place, &index::below(url, SAMPLE), authority).await {
        Err(Failure::Refused(404)) => {}
        other => return other,
    }
    let list = index::get(place, &index::below(url, ""), authority).await?;
    let first = links(&list)
        .find(|link| link.origin() == url.origin() && link.path().len() > list.url.path().len());
    index::get(place, &first.ok_or(Failure::Refused(404))?, authority).await
}

/// Leaves out the other links of a page, such as one to its server's maker.
fn files(page: &Page) -> Vec<Url> {
    let is_package =
        |url: &Url| [".whl", ".tar.gz", ".zip"].iter().any(|end| url.path().ends_with(end));
    links(page).filter(is_package).collect()
}

fn links(page: &Page) -> impl Iterator<Item = Url> {
    let targets = page.text.split("href=").skip(1);
    let targets = targets.filter_map(|rest| {
        rest.trim_start_matches(['"', '\'']).split(['"', '\'', ' ', '>']).next()
    });
    targets.flat_map(|target| page.url.join(target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_beats_the_command_which_beats_the_global_section() {
        let listing = "global.a='1'\nglobal.b='\\n1\\n2'\ninstall.a='2'\nglobal.c='1'\n:env:.c='3'";
        let values = ["a", "b", "c", "d"].map(|key| setting(listing, key).unwrap_or_default());
        assert_eq!(values, ["2", "1 2", "3", ""]);
    }
}
