//! The secrets that a policy of mattolson/agent-sandbox names.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use agentbox_broker::{Header, OtherKeys};
use agentbox_policies::Secret;
use anyhow::{Context, Result, ensure};

use super::{
    config::{CredentialConfig, MAX_CREDENTIALS, Route},
    source::Source,
};

const FOLDER_VARIABLE: &str = "AGENTBOX_SECRET_DIR";
const DEFAULT_FOLDER: &str = ".config/agent-sandbox/secrets";

/// `text` is that of the policy file at `path`, in any format.
pub fn named_by_policy(text: &str, path: &Path) -> Result<Vec<CredentialConfig>> {
    let secrets = Secret::import(text, &path.to_string_lossy())?;
    ensure!(
        secrets.len() <= MAX_CREDENTIALS,
        "{} can use {MAX_CREDENTIALS} secrets at most",
        path.display()
    );
    secrets.into_iter().map(credential).collect()
}

fn credential(
    Secret { name, header, username, replaces, rules }: Secret,
) -> Result<CredentialConfig> {
    let value = match username {
        Some(username) => Header::basic(&username),
        None => "Authorization: Bearer {key}".parse(),
    };
    let header = value.and_then(|it| it.renamed(&header));
    Ok(CredentialConfig {
        header: Some(header.with_context(|| format!("cannot use the secret {name}"))?),
        source: Some(Source::File(folder()?.join(&name))),
        route: Some(Route::Hosts(rules)),
        other_keys: if replaces { OtherKeys::Replaced } else { OtherKeys::Refused },
        name,
        ..CredentialConfig::default()
    })
}

fn folder() -> Result<PathBuf> {
    match env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(path::absolute(folder)?),
        None => {
            Ok(env::home_dir().context("you have no home folder; set HOME")?.join(DEFAULT_FOLDER))
        }
    }
}
