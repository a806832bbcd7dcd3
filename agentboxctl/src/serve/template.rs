//! What the service's sandboxes are made from. It is planned as a run is.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use agentbox_policies::{Network, Rule};
use agentbox_sandbox::{Confinement, Credentials, Pod, Spec, Workload, check_exposure, kube};
use agentbox_service::Template;
use anyhow::{Context, Result, ensure};

use crate::{
    config::{self, HostCheck, Source},
    credentials::{self, VisibleFiles},
    folders::{self, CALLER},
    options::Runtime,
    policy_flags::PolicyFlags,
    presets, run,
    terminal::say,
    trust,
};

/// What a session gets if the operator has given no policy.
const REGISTRIES: [&str; 3] = ["pypi", "npm", "cargo"];
const GITHUB: [&str; 3] =
    ["github.com", "raw.githubusercontent.com", "objects.githubusercontent.com"];
const AGENT_CREDENTIAL: &str = "credentials: [{service: anthropic, optional: true}]";

#[derive(clap::Args)]
pub struct TemplateArgs {
    /// An Agentfile to make every sandbox from
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this entry of its `profiles`
    #[arg(long, value_name = "NAME", requires = "config")]
    profile: Option<String>,
    /// Run containers of this image, and not the host's own programs
    #[arg(long, env = "SANDBOX_IMAGE")]
    image: Option<String>,
    /// Run those containers under gVisor (runsc), or on the host's kernel [default: runc]
    #[arg(long, env = "SANDBOX_RUNTIME", value_enum)]
    runtime: Option<Runtime>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub async fn build(mut args: TemplateArgs, has_pods: bool) -> Result<Template> {
    // Pods take only their policy from the plan, which is then a native one.
    let pod_image = args.image.take_if(|_| has_pods);
    let folder = folders::state()?.join("service");
    let workspace = folder.join("empty");
    folders::create(&workspace)?;
    let allows_public = args.config.is_none()
        && args.policy.policy.is_none()
        && args.policy.given() == Network::default();
    let mut run = run::Args::default();
    (run.config, run.profile, run.policy) = (args.config, args.profile, args.policy);
    run.container.image = args.image.filter(|it| !it.is_empty());
    // Alone, `runc` does not ask for containers.
    let has_containers = run.container.image.is_some();
    run.container.runtime = args.runtime.filter(|&it| it == Runtime::Runsc || has_containers);
    (run.no_agentfile, run.is_for_others) = (true, true);
    // The workspace is in agentbox's own folder. The mounts are checked below.
    (run.files.workspace, run.files.force) = (Some(workspace), true);

    let plan = run::Plan::new(&run, run::Program::Shell).await?;
    let mut spec = plan.spec(&run).await?;
    check_exposure(&spec.workload, &CALLER)?;
    spec.workload.resources.pids =
        spec.workload.resources.pids.filter(|&it| Some(it) != Workload::new("").resources.pids);
    let mut pip_hosts =
        presets::known()?.get("pypi").map(|it| it.allow.clone()).unwrap_or_default();
    if allows_public {
        let (pip, npm, cargo) = tokio::join!(registry("pypi"), registry("npm"), registry("cargo"));
        let github = GITHUB.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
        let mut seen = HashSet::new();
        spec.network.allow = [pip.clone(), npm, github, cargo].concat();
        spec.network.allow.retain(|rule| seen.insert(rule.clone()));
        presets::mirror::arrange(&REGISTRIES.map(String::from), &mut spec.workload);
        pip_hosts = pip;
    }
    let agent_credentials = match pod_image {
        Some(image) => use_pods(&mut spec, image).await.map(|()| None)?,
        None => agent_credentials(&run, &spec).await?,
    };
    Ok(Template {
        pip_hosts,
        agent_credentials,
        spec,
        allows_public,
        folder,
        private: Vec::new(),
        say: |line| say(line),
    })
}

async fn use_pods(spec: &mut Spec, image: String) -> Result<()> {
    ensure!(!image.is_empty(), "pods need an image; add --image");
    ensure!(spec.credentials.is_none(), "a pod has no credential broker; remove the policy's keys");
    if !std::mem::take(&mut spec.workload.mounts).is_empty() {
        say("warning: pods do not get this machine's settings for mirrors; put those in the image");
    }
    spec.workload.environment.clear();
    let client = kube::Client::try_default().await;
    let client = client.context("cannot find the cluster; run this in a pod, or set KUBECONFIG")?;
    spec.confinement = Confinement::Pod(Pod::new(client, image));
    Ok(())
}

/// Empty if it cannot be found.
async fn registry(name: &str) -> Vec<Rule> {
    let network = Network { presets: vec![name.into()], ..Network::default() };
    presets::expand(&network, None, None).await.map(|it| it.allow).unwrap_or_else(|_| {
        say(format_args!("warning: sessions get no registry for {name}; to see why: agentboxctl presets refresh {name}"));
        Vec::new()
    })
}

/// The key for Anthropic, as the Agentfile changes it. No other credential goes to an execution.
async fn agent_credentials(run: &run::Args, spec: &Spec) -> Result<Option<Credentials>> {
    let mut sources = vec![Source { path: "built-in".into(), text: AGENT_CREDENTIAL.into() }];
    if let Some(path) = run.config.clone() {
        sources.push(Source { text: trust::read(&path)?, path });
    }
    let mut all =
        config::merge(&sources, run.profile.as_deref(), &presets::known()?, HostCheck::None)?
            .credentials;
    all.truncate(1);
    let (writable, variables) = (spec.workload.writable(), &mut BTreeMap::new());
    // A key from a file is the Agentfile's, whose plan has checked that no sandbox sees it.
    let files =
        VisibleFiles { mounted: &[], writable: &writable, is_in_view: &|_: &Path| Ok(false) };
    let used = credentials::select(all, variables, &files)?;
    let broker = credentials::load(&used, &writable, &[], variables).await?;
    Ok(broker.map(|broker| Credentials { broker, args_at: None }))
}
