//! The command line of agentbox: starts sandboxes, relays their denials and reads the deny log.

mod agents;
mod background;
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
