//! Reads a page of an index, with curl or git, which know the host's proxy and certificates.

use std::path::Path;

use tokio::process::Command;
use url::Url;

use super::place::{self, Place};

const CURL: &str = "--disable --silent --globoff --location --max-redirs 5 --netrc-optional \
    --proto =http,https --connect-timeout 10 --write-out \\n%{http_code}\\t%{url_effective} --config -";
/// The URL is in a variable, since every user can read arguments.
const GIT: &str = r#"git init --quiet --bare "$CLONE" && cd "$CLONE" &&
    git fetch --quiet --depth=1 --filter=blob:none origin HEAD && git show FETCH_HEAD:config.json"#;

pub struct Page {
    /// After redirects.
    pub url: Url,
    pub text: String,
}

pub enum Failure {
    /// An HTTP status that asking again would not change.
    Refused(u16),
    Outage(String),
}

/// A URL below `index`, which may lack its final slash.
pub fn below(index: &Url, path: &str) -> Url {
    let mut url = index.clone();
    url.set_path(&format!("{}/{path}", index.path().trim_end_matches('/')));
    url
}

/// `authority` is the tool's own file of trusted certificates.
pub async fn get(place: &Place<'_>, url: &Url, authority: Option<&str>) -> Result<Page, Failure> {
    let mut curl = on_host(place, "curl");
    curl.args(CURL.split_whitespace());
    let on_this_disk =
        |file: &&str| matches!(place, Place::Host { .. }) && Path::new(file).is_file();
    curl.args(authority.filter(on_this_disk).iter().flat_map(|&file| ["--cacert", file]));
    let settings = format!("url = {:?}\n", url.as_str());
    let (status, output) = place::capture(curl, &settings).await.map_err(outage)?;
    let page = || {
        let (text, trailer) = output.rsplit_once('\n').filter(|_| status == 0)?;
        let (status, url) = trailer.split_once('\t')?;
        Some((status.parse().ok()?, Page { url: url.parse().ok()?, text: text.into() }))
    };
    match page() {
        Some((200..300, page)) => Ok(page),
        Some((status @ (408 | 429 | 500..), _)) => Err(Failure::Outage(format!("HTTP {status}"))),
        Some((status, _)) => Err(Failure::Refused(status)),
        None => Err(Failure::Outage(match status {
            6 => "its name does not resolve".into(),
            7 | 28 => "it does not answer".into(),
            60 => "its certificate is not trusted".into(),
            _ => format!("curl ended with status {status}"),
        })),
    }
}

/// The `config.json` of an index that is a git repository.
pub async fn get_from_git(place: &Place<'_>, url: &Url) -> Result<Page, Failure> {
    let clone = tempfile::tempdir().map_err(|error| outage(error.into()))?;
    let mut git = on_host(place, "/bin/sh");
    git.args(["-c", GIT]).env("CLONE", clone.path()).env("GIT_TERMINAL_PROMPT", "0");
    git.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "remote.origin.url");
    git.env("GIT_CONFIG_VALUE_0", url.as_str());
    match place::capture(git, "").await.map_err(outage)? {
        (0, text) => Ok(Page { url: url.clone(), text }),
        (status, _) => Err(Failure::Outage(format!("git ended with status {status}"))),
    }
}

fn on_host(place: &Place<'_>, program: &str) -> Command {
    place::command(program, place.workspaces())
}

fn outage(error: anyhow::Error) -> Failure {
    Failure::Outage(format!("{error:#}"))
}
