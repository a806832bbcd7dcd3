//! The commands, and the exit status of each.

use std::{env, io};

use agentbox_api::SandboxId;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    background, check, confirm, doctor, exec, init, kubernetes, learn, live, log, manual, oci,
    presets, publish, relay, reload, review, run, serve, status, stdio::FAILURE, stop,
    terminal::say, validate,
};

/// An egress firewall for AI-agent sandboxes
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command in a sandbox that reaches only what its policy allows
    Run(run::Args),
    /// Open a shell in the sandbox that `run` would make
    Shell(run::Args),
    /// Write an Agentfile for a coding agent
    Init(init::Args),
    /// Report every problem in an Agentfile, and what it asks of the host
    Validate(validate::Args),
    /// Show a file and what it asks of the host, and confirm it for use
    Trust(confirm::Args),
    /// Run one more command in a running sandbox
    Exec(exec::Args),
    /// Print what a background run has written
    Logs(background::Logs),
    /// Watch a background run, and type into it if it has a terminal
    Attach(background::Sandbox),
    /// Wait for a run to end, and exit with its status
    Wait(background::Sandbox),
    /// Show the running sandboxes (the default)
    Status(status::Args),
    /// Let the host reach a port of a running container
    Publish(publish::Args),
    /// End a sandbox
    Stop(stop::Args),
    /// Show what a run changed in its workspace
    Diff(review::Diff),
    /// Put the workspace back as it was before a run
    Undo(review::Undo),
    /// Show what was denied
    DenyLog(log::Args),
    /// Say whether a policy allows a destination
    Check(check::Args),
    /// Add rules or presets to a running sandbox
    Allow(live::Change),
    /// Take rules or presets back from a running sandbox, and reset the connections that used them
    Revoke(live::Change),
    /// Edit a running sandbox's policy
    Edit(live::edit::Args),
    /// Show denials as they come, and allow them with a key
    Watch(live::watch::Args),
    /// Print the policy that a sandbox's last run would have needed
    Learn(learn::Args),
    /// Offer sandboxes to programs, over gRPC and REST
    Serve(serve::ServeArgs),
    /// Offer sandboxes to an agent, as MCP tools on stdin and stdout
    Mcp(serve::McpArgs),
    /// Have the daemon read /etc/agentbox again
    Reload,
    /// Be Docker's or containerd's runtime: runc or runsc, with containers armed before they start
    OciRuntime(oci::runtime::Args),
    /// Be Podman's hook, which arms labelled containers before they start
    OciHook,
    /// Run one of the parts that the Kubernetes manifests install
    #[command(subcommand)]
    Kubernetes(kubernetes::Role),
    /// Check that this host can run sandboxes, and that a denial holds
    Doctor,
    /// List, show and refresh presets
    Presets(presets::command::Args),
    /// Print the completion script for a shell
    Completions(manual::Completions),
    /// Write the man pages to a folder
    Manpages(manual::Manpages),
    #[command(hide = true)]
    Dial(doctor::probe::Args),
    #[command(hide = true)]
    Stack,
    #[command(hide = true)]
    OciMonitor(oci::gvisor::monitor::Args),
    #[command(hide = true)]
    Relay { sandbox: SandboxId },
}

/// Runs the command line, and returns the exit status.
pub async fn main() -> u8 {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command.unwrap_or(Command::Status(status::Args::default())),
        Err(error)
            if error.use_stderr()
                && env::args_os().nth(1).is_some_and(|a| {
                    ["run", "shell", "exec", "attach", "wait"].iter().any(|it| a == *it)
                }) =>
        {
            // Any other status could be the workload's.
            let _ = error.print();
            return FAILURE;
        }
        Err(error) => error.exit(),
    };
    match command {
        Command::Run(args) => or_report(run::main(args, run::Program::Agent).await, FAILURE),
        Command::Shell(args) => or_report(run::main(args, run::Program::Shell).await, FAILURE),
        Command::Init(args) => conclude(init::main(&args)),
        Command::Validate(args) => conclude(validate::main(args)),
        Command::Trust(args) => conclude(confirm::main(&args)),
        Command::Exec(args) => or_report(exec::main(args).await, FAILURE),
        Command::Logs(args) => conclude(background::logs(&args)),
        Command::Attach(args) => or_report(background::attach(&args).await, FAILURE),
        Command::Wait(args) => or_report(background::wait(&args), FAILURE),
        Command::Doctor => or_report(doctor::main().await, 1),
        Command::Dial(args) => doctor::probe::dial(&args),
        Command::Check(args) => or_report(check::main(&args).await, check::BAD_INPUT),
        Command::Status(args) => conclude(status::main(args).await),
        Command::Publish(args) => conclude(publish::main(args).await),
        Command::Stop(args) => conclude(stop::main(args).await),
        Command::Diff(args) => conclude(review::diff(&args)),
        Command::Undo(args) => conclude(review::undo(&args)),
        Command::DenyLog(args) => conclude(log::main(args)),
        Command::Allow(change) => conclude(live::allow(change).await),
        Command::Revoke(change) => conclude(live::revoke(change).await),
        Command::Edit(args) => conclude(live::edit::main(args).await),
        Command::Watch(args) => conclude(live::watch::main(args).await),
        Command::Learn(args) => conclude(learn::main(&args).await),
        Command::Presets(args) => conclude(presets::command::main(args).await),
        Command::Completions(args) => conclude(manual::completions(&args, &Cli::command())),
        Command::Manpages(args) => conclude(manual::manpages(&args, Cli::command())),
        Command::OciRuntime(args) => or_report(oci::runtime::main(args).await.map(|()| 0), 1),
        Command::OciMonitor(args) => or_report(oci::gvisor::monitor::main(&args), 1),
        Command::Stack => conclude(doctor::gvisor::print_stack()),
        Command::OciHook => or_report(oci::hook::main().await.map(|()| 0), 1),
        Command::Kubernetes(role) => conclude(kubernetes::main(role).await),
        Command::Serve(args) => conclude(serve::serve(args).await),
        Command::Mcp(args) => conclude(serve::mcp(args).await),
        Command::Reload => conclude(reload::main().await),
        Command::Relay { sandbox } => conclude(relay::main(sandbox).await),
    }
}

fn or_report(status: Result<u8>, failure: u8) -> u8 {
    status.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        failure
    })
}

fn conclude(result: Result<()>) -> u8 {
    let reader_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if error.downcast_ref().is_some_and(reader_left) => 0,
        other => or_report(other.map(|()| 0), 1),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
