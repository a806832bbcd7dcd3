//! The command line of agentbox: starts sandboxes, relays their denials and reads the deny log.
//!
//! Each module uses only those in its own row and the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `cli`, `manual` | The commands, and their manual pages and completions |
//! | `run`, `serve`, `exec`, `background`, `publish`, `stop`, `status`, `review` | Commands for sandboxes and their runs |
//! | `live`, `learn`, `check`, `validate`, `init`, `confirm` | Commands for policies and Agentfiles |
//! | `doctor`, `reload`, `oci`, `kubernetes`, `relay` | Commands for the host, and those that engines, clusters and the daemon run |
//! | `policy_file`, `config`, `consent` | Agentfiles: editing and merging them, and what a found one may have |
//! | `policy_flags`, `presets`, `proxy`, `credentials`, `agents`, `options`, `kept_home` | The parts of a sandbox's settings |
//! | `summary`, `log`, `history`, `trust` | What runs leave behind: denials, output, and files that a sandbox wrote |
//! | `daemon`, `signals`, `stdio`, `terminal`, `sys`, `interfaces` | The daemon, and our own process and machine |
//! | `folders`, `host_path`, `route`, `text_file`, `when` | Paths, files and times, as users write them |

mod agents;
mod background;
mod bounds;
mod check;
mod cli;
mod config;
mod confirm;
mod consent;
mod credentials;
mod daemon;
mod doctor;
mod exec;
mod folders;
mod history;
mod host_path;
mod init;
mod interfaces;
mod kept_home;
mod kubernetes;
mod learn;
mod live;
mod log;
mod manual;
mod oci;
mod options;
mod policy_file;
mod policy_flags;
mod presets;
mod proxy;
mod publish;
mod relay;
mod reload;
mod review;
mod route;
mod run;
mod serve;
mod signals;
mod status;
mod stdio;
mod stop;
mod summary;
mod sys;
mod terminal;
mod text_file;
mod trust;
mod validate;
mod when;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // Returning would wait for blocking tasks, which a sandbox can keep stuck in a write.
    std::process::exit(cli::main().await.into())
}
