//! apt's sources. Their indexes name packages by path, so only a list of mirrors adds hosts.

use std::collections::BTreeSet;

use anyhow::Result;
use url::Url;

use super::{hosts::Hosts, index, place::Place};

const SOURCES: &str = "apt-get indextargets --no-release-info --format '$(REPO_URI)'";

pub async fn discover(place: &Place<'_>, hosts: &mut Hosts) -> Result<()> {
    let listing = place.ask(SOURCES).await?;
    for source in BTreeSet::from_iter(listing.lines()) {
        let list = match source.strip_prefix("mirror:") {
            Some(rest) => Some(format!("http:{rest}")),
            None => source.strip_prefix("mirror+").map(Into::into),
        };
        let Ok(url) = Url::parse(list.as_deref().map_or(source, |list| list.trim_end_matches('/')))
        else {
            continue;
        };
        if let (Some(_), Ok(path), "file") = (&list, url.to_file_path(), url.scheme()) {
            let quoted = path.to_string_lossy().replace('\'', r"'\''");
            for mirror in mirrors(&place.ask(&format!("cat '{quoted}'")).await?) {
                hosts.add_index(&mirror);
            }
        } else if hosts.add_index(&url) && list.is_some() {
            let answer = index::get(place, &url, None).await;
            hosts.add_downloads(&url, answer, |page| mirrors(&page.text));
        }
    }
    Ok(())
}

fn mirrors(list: &str) -> Vec<Url> {
    list.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect()
}
