//! Fetches the keys, and makes the broker from them.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use agentbox_broker::{Broker, HostKey, ProxyMatcher, Service, Transport};
use anyhow::{Context, Result, ensure};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::config::{CredentialConfig, Route};
use crate::terminal::say;

/// Makes the broker, or `None` if there are no credentials.
///
/// `writable` are the host's paths that the sandbox can write to. Fails if the workload's `command`
/// holds a key, and removes those of its `variables` that do.
pub async fn load(
    credentials: &[CredentialConfig],
    writable: &[&Path],
    command: &[OsString],
    variables: &mut BTreeMap<String, String>,
) -> Result<Option<Broker>> {
    if credentials.is_empty() {
        return Ok(None);
    }
    // Keeps the keys out of core dumps, and from the user's other processes.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let roots = rustls_native_certs::load_native_certs().certs;
    let transport = Transport::new(roots, ProxyMatcher::from_env())?;
    let (mut services, mut host_keys) = (Vec::new(), Vec::new());
    for credential in credentials {
        let add = async {
            let (source, route, _) = credential.parts();
            let key = source.fetch(writable).await?;
            let name = &credential.name;
            match route {
                Route::Upstream(upstream) => {
                    let service =
                        Service::new(credential.for_upstream(upstream), &key, &transport)?;
                    withhold_key(name, |text| service.key_is_in(text), command, variables)?;
                    services.push(service);
                }
                Route::Hosts(hosts) => {
                    let host_key = HostKey::new(credential.for_hosts(hosts), &key, &transport)?;
                    withhold_key(name, |text| host_key.key_is_in(text), command, variables)?;
                    host_keys.push(host_key);
                }
            }
            anyhow::Ok(())
        };
        add.await.with_context(|| credential.error_context())?;
    }
    Ok(Some(Broker::new(services).with_host_keys(host_keys)))
}

/// Keeps the key from reaching the sandbox on its command line, or in a variable of another name.
fn withhold_key(
    credential: &str,
    has_key: impl Fn(&[u8]) -> bool,
    command: &[OsString],
    variables: &mut BTreeMap<String, String>,
) -> Result<()> {
    ensure!(
        !command.iter().any(|word| has_key(word.as_encoded_bytes())),
        "its key is on the sandbox's command line; remove it there"
    );
    variables.retain(|name, value| {
        let holds_key = has_key(value.as_bytes());
        if holds_key {
            say(format_args!("{name} is not passed on: it holds the key of {credential}"));
        }
        !holds_key
    });
    Ok(())
}
