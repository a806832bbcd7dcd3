//! `agentboxctl edit`.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;

use crate::{daemon, policy_flags};

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name or id
    sandbox: String,
    /// Start from this file's text, such as that of a failed edit
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub async fn main(args: Args) -> Result<()> {
    let daemon = daemon::connect().await?;
    let sandbox = daemon::find(&daemon, &args.sandbox).await?;
    let (id, name) = (sandbox.id.as_str(), &sandbox.name);
    let current = daemon.get_policy(id).await.map_err(daemon::explain)?;
    let start = args.from.as_deref().map(policy_flags::read).transpose()?;

    let prefix = format!("agentbox-{name}-");
    let draft = tempfile::Builder::new().prefix(&prefix).suffix(".yaml").tempfile()?;
    let draft = draft.into_temp_path();
    fs::write(&draft, start.as_ref().unwrap_or(&current))?;
    match revise(&draft, id, &current).await {
        Ok(outcome) => Ok(writeln!(io::stdout(), "{name}: the policy is {outcome}")?),
        Err(error) => Err(anyhow!(
            "{error:#}\nThe policy is unchanged, and your text is kept. To go on: \
             agentboxctl edit {name} --from {}",
            draft.keep()?.display()
        )),
    }
}

async fn revise(draft: &Path, sandbox: &str, current: &str) -> Result<&'static str> {
    run_editor(draft).await?;
    let text = policy_flags::read(draft)?;
    if text == current {
        return Ok("unchanged");
    }
    let network = policy_flags::expand(&policy_flags::parse(&text, draft)?, None, None).await?;
    // Anew, since editing can outlast a restart of the daemon.
    let daemon = daemon::connect().await?;
    daemon.set_policy(sandbox, &network.to_yaml()).await.map_err(daemon::explain)?;
    Ok("replaced")
}

async fn run_editor(file: &Path) -> Result<()> {
    let named = |variable| env::var(variable).ok().filter(|editor| !editor.is_empty());
    let editor = named("VISUAL").or_else(|| named("EDITOR")).unwrap_or("vi".into());
    // By convention the variable is a shell command, such as `code --wait`.
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file);
    let status = shell.status().await.context("cannot run /bin/sh")?;
    ensure!(status.success(), "the editor {editor:?} failed ({status}); set VISUAL or EDITOR");
    Ok(())
}
