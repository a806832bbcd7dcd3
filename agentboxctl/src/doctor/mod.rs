//! `agentboxctl doctor`: checks that this host can run sandboxes, and says how to fix it if not.

mod engine;
mod finding;
pub mod gvisor;
mod host;
pub mod probe;
mod trial;

use std::{
    env,
    io::{self, IsTerminal, Write},
};

use anyhow::Result;
use finding::Finding;

use crate::daemon;

struct Report {
    has_colour: bool,
    is_healthy: bool,
}

/// Returns 1 if anything is broken.
pub async fn main() -> Result<u8> {
    let no_colour = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    let mut report =
        Report { has_colour: io::stdout().is_terminal() && !no_colour, is_healthy: true };
    report.add("kernel", host::kernel())?;
    report.add("cgroups", host::cgroups())?;
    report.add("nft", host::nft())?;
    // Root's `run` would start the daemon too. Its start loads what user namespaces may need.
    let limitations = async {
        let daemon = daemon::connect_or_start().await?;
        daemon.limitations().await.map_err(daemon::explain)
    };
    let limitations = limitations.await;
    report.add("user namespaces", host::user_namespaces().await)?;
    report.add("group", host::group())?;
    report.add("engine", engine::check(limitations.is_ok()).await)?;
    if limitations.is_ok()
        && let Some(finding) = gvisor::check().await
    {
        report.add("gVisor", finding)?;
    }
    match limitations {
        Ok(limitations) => {
            report.add("daemon", Finding::Fine("agentboxd answers".into()))?;
            for limitation in limitations {
                report.add("daemon", Finding::Limited(limitation))?;
            }
            for (subject, finding) in probe::run().await {
                report.add(subject, finding)?;
            }
        }
        Err(error) => {
            report.add("daemon", Finding::Broken(format!("{error:#}")))?;
            report.add("firewall", Finding::Broken("not tested; fix the daemon first".into()))?;
        }
    }
    Ok((!report.is_healthy).into())
}

impl Report {
    fn add(&mut self, subject: &str, finding: Finding) -> io::Result<()> {
        self.is_healthy &= !matches!(finding, Finding::Broken(_));
        let (word, colour, text) = match finding {
            Finding::Fine(text) => ("ok  ", 32, text),
            Finding::Limited(text) => ("warn", 33, text),
            Finding::Broken(text) => ("FAIL", 31, text),
        };
        let word =
            if self.has_colour { format!("\x1b[{colour}m{word}\x1b[0m") } else { word.into() };
        writeln!(io::stdout(), "{word}  {subject:<16} {text}")
    }
}
