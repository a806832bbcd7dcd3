//! The daemon of agentbox. `docs/architecture.md` follows one request through it.
//!
//! Each module uses only those in the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `daemon`, `cleanup` | Starting and stopping |
//! | `control` | D-Bus and metrics: who may call what |
//! | `supervisor` | Creating, adopting, restoring, arming, changing and removing sandboxes |
//! | `dns`, `events` | Answering lookups, and reading denials from the kernel |
//! | `sandbox` | Each sandbox's state, in parts, and the registry |
//! | `denial` | The deny log, the lines for denied processes, the journal |
//! | `store`, `config` | Each sandbox's files, and those in `/etc/agentbox` |
//! | `kernel` | The two walls: eBPF hooks and maps, and nftables |
//! | `policy` | Which grants a policy and DNS answers come to. No I/O, and time is passed in |
//! | `authority` | Certificates for inspected connections |
//! | `host` | Processes, cgroups, namespaces, files and systemd |
//! | `clock`, `error`, `health`, `options` | What all layers use |

mod authority;
mod cleanup;
mod clock;
mod config;
mod control;
mod daemon;
mod denial;
mod dns;
mod error;
mod events;
mod health;
mod host;
mod kernel;
mod options;
mod policy;
mod sandbox;
mod store;
mod supervisor;

use self::options::Command;
pub use self::{dns::properties::hold_for as check_dns_properties, options::Cli};

/// Does what the command line asks for.
///
/// It must run on a current-thread runtime, before the process has a second thread: the daemon drops
/// capabilities, which belong to a thread, and relies on no two of its tasks running at once.
pub async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {
        Some(Command::Cleanup { logs }) => cleanup::run(logs).await,
        Some(Command::Apparmor) => host::apparmor::load(),
        None => daemon::run(cli.options).await,
    }
}
