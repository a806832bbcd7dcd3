//! From flags and files to all that a run needs. Flags beat files.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use agentbox_policies::{Mode, Network};
use agentbox_sandbox::{
    Container, Credentials, GitOptions, Native, PortMapping, Resources, Spec, Terminal, TimeLimit,
    Workload, check_exposure, resolve_workspace,
};
use anyhow::{Result, ensure};
use futures_util::FutureExt;

use super::{
    args::Args, files::Files, image::PlannedContainer, mounts::mounts, protect, redact,
    seccomp::seccomp, variables,
};
use crate::{
    agents::{self, Kind},
    config::{Settings, Source},
    consent::Missing,
    credentials::{self, CredentialConfig, VisibleFiles},
    folders::{self, CALLER},
    kept_home,
    options::Runtime,
    policy_flags, presets, stdio,
    terminal::say,
    trust,
};

const DEFAULT_GRACE: Duration = Duration::from_secs(10);
const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

/// Whose command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Agent,
    Shell,
}

pub enum Confinement {
    Native(Native),
    Container(Box<PlannedContainer>),
}

pub struct Plan {
    /// The files that were read, the weakest first.
    pub files: Vec<PathBuf>,
    /// The one that `--save` changes.
    pub policy_file: Option<PathBuf>,
    /// With its presets expanded.
    pub network: Network,
    /// What the Agentfile wants and has not been granted.
    pub missing: Missing,
    pub confinement: Confinement,
    pub workload: Workload,
    pub time_limit: Option<TimeLimit>,
    pub git: GitOptions,
    /// agentbox's own folders in the workspace.
    own_folders: Vec<PathBuf>,
    kind: Option<Kind>,
    /// Those that have a key, or must.
    pub credentials: Vec<CredentialConfig>,
    /// Where the agent's arguments start in the command, if it is the agent that runs.
    pub args_at: Option<usize>,
}

impl Plan {
    pub async fn new(args: &Args, program: Program) -> Result<Self> {
        let Files { sources, agentfile, is_from_above, settings, missing } = Files::read(args)?;
        let is_native = is_native(args, &settings, agentfile.is_some())?;
        let command = command(args, &settings, program);
        ensure!(
            !(is_native && command.is_empty()),
            "there is nothing to run; add `-- COMMAND`, or make an Agentfile with: agentboxctl init"
        );
        let own_folder = sources.last().filter(|_| agentfile.is_some()).map(Source::folder);
        let workspace = args.files.workspace.clone().or(settings.workspace.clone());
        let git = GitOptions {
            protect: !args.files.no_protect && settings.protect != Some(false),
            // A folder that the user has named is all that they mean to show.
            enclosing: workspace.is_none(),
            branch: args.files.branch.clone(),
            record: true,
            settings: true,
        };
        let workspace = workspace.or(own_folder.transpose()?).unwrap_or(".".into());
        let workspace = resolve_workspace(&trust::resolve(&workspace)?);
        let workspace = workspace.map_err(|error| anyhow::anyhow!("{error} with -w"))?;

        let mut files = Vec::from_iter(sources.into_iter().map(|source| source.path));
        files.extend(args.policy.policy.clone());
        let seccomp = seccomp(args, &settings, is_native, &mut files)?;
        let given = settings.passed.clone().into_iter().chain(settings.fixed.clone());
        let default = Workload::new(&workspace);
        let home = settings.persist_home.unwrap_or(false).then(|| kept_home::of(&workspace));
        ensure!(
            home.is_some() || settings.kind.is_none(),
            "agent.kind sets the agent up in a persistent home; set agent.persist_home: true, or remove agent.kind"
        );
        let here = is_from_above.then(env::current_dir).transpose()?.unwrap_or_default();
        let mut workload = Workload {
            start: here.strip_prefix(&workspace).unwrap_or("".as_ref()).into(),
            command,
            environment: variables::environment(given.chain(args.env.clone())),
            workspace_writable: settings.writable.unwrap_or(true),
            mounts: mounts(args, &settings, is_native)?,
            scratch: Vec::new(),
            protected: Vec::new(),
            redacted: Vec::new(),
            redact: redact::globs(&workspace, settings.redact.iter().chain(&args.files.redact))?,
            home: home.transpose()?,
            resources: Resources {
                memory: args.limits.memory.or(settings.resources.memory),
                cpus: args.limits.cpus.or(settings.resources.cpus),
                pids: args.limits.pids.or(settings.resources.pids).or(default.resources.pids),
            },
            seccomp,
            workspace,
        };

        let own_folders = protect::own_folders(&mut workload, args.files.force)?;
        // A real run leaves the search to its start, which watches the folders as it reads them.
        if args.dry_run {
            workload.redacted = agentbox_sandbox::find_redacted(&workload)?;
        }
        if !args.files.force {
            check_exposure(&workload, &CALLER)?;
        }

        // Read once, since it may be a pipe.
        let policy_text = args.policy.policy.as_deref().map(trust::read).transpose()?;
        let read = |_: &Path| Ok(policy_text.clone().unwrap_or_default());
        let mut network = args.policy.over(settings.network, read)?;
        if args.audit {
            network.mode = Mode::Audit;
        }
        let confinement = if is_native {
            let project = kept_home::of(&workload.workspace)?;
            let caches = project.file_name().map(|it| it.to_string_lossy().into());
            Confinement::Native(Native { caches, ..args.native_options.over(&settings.native) })
        } else {
            let (options, public_only) =
                (args.container.over(&settings.container), missing.public_only.clone());
            Confinement::Container(
                PlannedContainer::new(options, network.clone(), public_only).into(),
            )
        };
        let network = match missing.is_blocking {
            // Finding a registry runs programs, and may build the image.
            true => network.expand(&presets::known()?)?,
            false => expand(&network, &confinement, &mut workload).await?,
        };
        let mut credentials = settings.credentials;
        if let Some(path) = &args.policy.policy {
            credentials.extend(credentials::named_by_policy(
                policy_text.as_deref().unwrap_or_default(),
                path,
            )?);
        }
        let credentials = select_credentials(credentials, &confinement, &mut workload)?;

        let args_at =
            Some(settings.command.len()).filter(|&at| at > 0 && program == Program::Agent);
        if let Some((kind, at)) = settings.kind.zip(args_at) {
            let folder = match &confinement {
                Confinement::Native(_) => {
                    workload.workspace.join(&workload.start).components().collect()
                }
                Confinement::Container(it) => {
                    it.options.mount_point.clone().unwrap_or(Container::MOUNT_POINT.into())
                }
            };
            workload.command.splice(at..at, kind.args(&folder));
        }

        let limit = args.limits.timeout.or(settings.timeout);
        let grace = args.limits.grace.or(settings.grace).unwrap_or(DEFAULT_GRACE);
        Ok(Self {
            files,
            policy_file: args.policy.policy.clone().or(agentfile),
            network,
            missing,
            credentials,
            args_at,
            confinement,
            workload,
            time_limit: limit.map(|limit| TimeLimit { limit, grace }),
            git,
            own_folders,
            kind: settings.kind,
        })
    }

    /// Completes the plan: makes the home, fetches the keys, and pulls or builds the image.
    pub async fn spec(&self, args: &Args) -> Result<Spec> {
        let mut workload = self.workload.clone();
        workload.home.iter().chain(&self.own_folders).try_for_each(|it| folders::create(it))?;
        let (writable, variables) = (self.workload.writable(), &mut workload.environment);
        let broker = credentials::load(&self.credentials, &writable, &workload.command, variables);
        let credentials = broker.await?.map(|broker| Credentials { broker, args_at: self.args_at });
        if let Some((kind, home)) = self.kind.zip(workload.home.as_ref()) {
            let given =
                self.credentials.iter().map(|it| &it.variables).chain([&workload.environment]);
            let is_set =
                |name: &str| given.clone().any(|it| it.get(name).is_some_and(|it| !it.is_empty()));
            agents::prepare_home(kind, home, is_set);
        }
        let confinement = match &self.confinement {
            Confinement::Native(native) => agentbox_sandbox::Confinement::Native(native.clone()),
            Confinement::Container(planned) => {
                let (engine, image) = planned.image(&workload).await?;
                if workload.command.is_empty() {
                    ensure!(
                        !image.command.is_empty(),
                        "the image has no command; give one after --"
                    );
                    workload.command.extend(image.command.iter().map(Into::into));
                }
                agentbox_sandbox::Confinement::Container(planned.options.container(engine, image))
            }
        };
        Ok(Spec {
            name: args.name.clone(),
            workload,
            git: self.git.clone(),
            confinement,
            network: self.network.clone(),
            public_only: self.missing.public_only.clone(),
            policy_source: None,
            credentials,
            time_limit: self.time_limit,
            force: args.files.force,
            caller: CALLER.clone(),
        })
    }

    pub fn terminal(&self, args: &Args) -> Terminal {
        let (is_native, have_one) =
            (matches!(self.confinement, Confinement::Native(_)), stdio::have_terminal());
        if args.no_tty {
            Terminal::None
        } else if is_native && (have_one || !args.tty) {
            Terminal::Shared
        } else if have_one || args.tty {
            Terminal::New(stdio::size())
        } else {
            Terminal::None
        }
    }

    /// The host's paths that the sandbox can write to.
    pub fn writable(&self) -> Vec<&Path> {
        let is_shared =
            |path: &&Path| self.git.branch.is_none() || *path != self.workload.workspace;
        self.workload.writable().into_iter().filter(is_shared).collect()
    }

    /// The ports to publish.
    pub fn ports(&self) -> &[PortMapping] {
        match &self.confinement {
            Confinement::Native(_) => &[],
            Confinement::Container(planned) => &planned.options.publish,
        }
    }
}

/// Chooses the back end, and refuses the flags of the other.
fn is_native(args: &Args, settings: &Settings, has_agentfile: bool) -> Result<bool> {
    let wants_container = args.container.image.is_some() || args.container.runtime.is_some();
    let wants_gvisor = settings.container.runtime == Some(Runtime::Runsc);
    let is_default =
        !wants_container && settings.use_native.unwrap_or(!has_agentfile && !wants_gvisor);
    if args.native || is_default {
        args.container.check_native()?;
        if wants_gvisor && !args.native {
            say("warning: `native: true` wins over `runtime: runsc`, so this runs without gVisor");
        }
        return Ok(true);
    }
    ensure!(
        args.native_options.view.is_none() && !args.native_options.allow_abstract_sockets,
        "--view and --allow-abstract-sockets are for native sandboxes; add --native"
    );
    Ok(false)
}

fn command(args: &Args, settings: &Settings, program: Program) -> Vec<OsString> {
    let given = args.command.clone();
    if program == Program::Shell {
        return if given.is_empty() { SHELL.map(Into::into).into() } else { given };
    }
    let is_prompt = given.first().is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let flag = settings.prompt_flag.iter().filter(|_| is_prompt);
    settings.command.iter().chain(&settings.args).chain(flag).map(Into::into).chain(given).collect()
}

/// The final policy. The workload gains the settings that its presets need.
async fn expand(
    network: &Network,
    confinement: &Confinement,
    workload: &mut Workload,
) -> Result<Network> {
    let expanded = match confinement {
        Confinement::Container(planned) => {
            let image = || planned.image(workload).boxed_local();
            policy_flags::expand(network, Some(presets::Image::Planned(&image)), Some(workload))
                .await?
        }
        Confinement::Native(_) => policy_flags::expand(network, None, Some(workload)).await?,
    };
    presets::mirror::arrange(&network.presets, workload);
    Ok(expanded)
}

fn select_credentials(
    configured: Vec<CredentialConfig>,
    confinement: &Confinement,
    workload: &mut Workload,
) -> Result<Vec<CredentialConfig>> {
    let mounts = workload.mounts.iter().map(|mount| &mount.source);
    let mounted = mounts.chain(&workload.home).chain([&workload.workspace]);
    let files = VisibleFiles {
        mounted: &Vec::from_iter(mounted.map(PathBuf::as_path)),
        writable: &workload.writable(),
        is_in_view: &|path| match confinement {
            Confinement::Native(options) => Ok(options.shows(workload, &CALLER, path)?),
            Confinement::Container(_) => Ok(false),
        },
    };
    let mut variables = workload.environment.clone();
    let selected = credentials::select(configured, &mut variables, &files)?;
    workload.environment = variables;
    Ok(selected)
}
