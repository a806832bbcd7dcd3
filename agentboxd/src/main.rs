//! The daemon of agentbox. `docs/architecture.md` follows one request through it.

mod clock;
mod control;
mod daemon;
mod denial;
mod dns;
mod host;
mod kernel;
mod options;
mod sandbox;

use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("AGENTBOXD_LOG", "info"))
        .format_target(false)
        .init();
    match daemon::run(options::Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
