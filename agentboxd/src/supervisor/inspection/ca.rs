//! Making a sandbox's CA, and keeping its certificate in step with the policy.

use agentbox_api::Error;
use agentbox_policies::Rule;
use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use crate::{
    authority::Authority,
    host::{mntns::MntNs, process::Process, roots},
    policy::CompiledPolicy,
    sandbox::Sandbox,
    store::trust,
};

const UNTRUSTED: &str = "untrusted-ca: its programs do not trust its CA, so TLS to inspected hosts \
    fails; start it again";

pub fn authority(sandbox: &Sandbox) -> Result<Authority> {
    let maps = sandbox.firewall.lock().walls.maps().clone();
    let inspectors = &mut maps.lock().inspectors;
    let key = match inspectors.ca_key(sandbox.cgroup.id) {
        Some(key) => key,
        None => {
            let key = Authority::generate_key()?;
            inspectors.set_ca_key(sandbox.cgroup.id, &key).map(|()| key)?
        }
    };
    Authority::new(&sandbox.id, &key)
}

/// Writes the files that the workload's variables name, before it first runs. `process` sees the
/// sandbox's files below `root`.
pub async fn install(sandbox: &Sandbox, process: Process, root: &str) -> Result<()> {
    if !sandbox.record.lock().trusts_ca || trust::bundle_path(&sandbox.id).exists() {
        return Ok(());
    }
    let (root, files) = (root.to_owned(), sandbox.record.lock().trusted_files.clone());
    let owner = sandbox.owner;
    let roots = spawn_blocking(move || roots::read(process, &root, &files, owner)).await?;
    certify_first(sandbox, roots)
}

/// Adds what one more container of a pod would trust to the bundle that they all share.
pub async fn add_roots(
    sandbox: &Sandbox,
    process: Process,
    files: Option<Vec<String>>,
) -> Result<()> {
    if !sandbox.record.lock().trusts_ca {
        return Ok(());
    }
    let own = spawn_blocking(move || roots::read(process, "", &roots::bounded(files), 0)).await?;
    let known = trust::read_roots(&sandbox.id)?.unwrap_or_default();
    let all = roots::distinct(known.iter().cloned().chain(own));
    if all == known { Ok(()) } else { certify_first(sandbox, all) }
}

fn certify_first(sandbox: &Sandbox, roots: Vec<Vec<u8>>) -> Result<()> {
    // The policy may have lost its last request rule by now, and the variables still name the files.
    let mut hosts = inspected_hosts(sandbox);
    if hosts.is_empty() {
        hosts.push("agentbox.invalid".parse()?);
    }
    certify(sandbox, hosts, roots).context("cannot make the sandbox's CA")
}

/// For a labelled container whose variables could not be set: most programs read the usual bundle.
pub async fn replace_usual_bundle(sandbox: &Sandbox, process: Process, root: &str) {
    let replace = async {
        let namespace = MntNs::of(process)?.context("the container has stopped")?;
        anyhow::ensure!(!namespace.is_outside(Process::find(1)?)?, "it has the host's mounts");
        namespace.replace(root.into(), &roots::BUNDLES, trust::bundle_path(&sandbox.id)).await
    };
    if let Err(error) = replace.await {
        log::warn!("{}: cannot mount its bundle of certificates: {error:#}", sandbox.name);
        sandbox.flag("untrusted-ca: its image has no bundle of certificates to add its CA to");
    }
}

/// Makes the certificate anew if the inspected hosts have changed.
pub fn renew(sandbox: &Sandbox) -> Result<()> {
    let hosts = inspected_hosts(sandbox);
    if hosts.is_empty() || hosts == sandbox.inspection.lock().certified {
        return Ok(());
    }
    if !sandbox.record.lock().trusts_ca {
        sandbox.flag(UNTRUSTED);
        return Ok(());
    }
    // Before the first start, `install` is yet to come.
    trust::read_roots(&sandbox.id)?.map_or(Ok(()), |roots| certify(sandbox, hosts, roots))
}

/// Refuses a user's change that would have a host inspected in a sandbox that cannot trust a CA.
pub fn check_change(sandbox: &Sandbox, new: &CompiledPolicy) -> Result<(), Error> {
    let old = inspected_hosts(sandbox);
    let added = new.inspected_hosts.iter().find(|host| !old.contains(host));
    match added.filter(|_| !sandbox.record.lock().trusts_ca) {
        None => Ok(()),
        Some(host) => Err(Error::Invalid(format!(
            "the requests to {host} would have to be inspected, but {} started without a request \
             rule, so its programs trust no CA of agentbox's: stop it, add the rule to its policy \
             (as `allow --save` then does), and start it again",
            sandbox.name
        ))),
    }
}

fn certify(sandbox: &Sandbox, hosts: Vec<Rule>, roots: Vec<Vec<u8>>) -> Result<()> {
    let may_be_mounted = sandbox.is_adopted() && sandbox.record.lock().pod.is_none();
    trust::write(&sandbox.id, authority(sandbox)?.certificate(&hosts)?, roots, may_be_mounted)?;
    sandbox.inspection.lock().certified = hosts;
    Ok(())
}

fn inspected_hosts(sandbox: &Sandbox) -> Vec<Rule> {
    sandbox.firewall.lock().policy().inspected_hosts.clone()
}
