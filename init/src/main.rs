//! The first process of every sandbox. It waits until the daemon has armed the sandbox, starts the
//! main command, and stays to reap processes and to serve its clients. It is linked statically, so
//! that it runs in any image.

mod account;
mod as_root;
mod confine;
mod container;
mod files;
mod gate;
mod gvisor;
mod mounts;
mod native;
mod oom;
mod pod;
mod reaper;
mod refusals;
mod server;
mod spawn;
mod sys;

use std::{env, process::ExitCode};

use agentbox_init::{AS_ROOT, AS_ROOT_FLAG, IN_POD, NATIVE, REAPER, TUNNEL};

fn main() -> ExitCode {
    let mut arguments = env::args_os().peekable();
    ExitCode::from(match arguments.next().unwrap_or_default().to_str() {
        Some(NATIVE) => native::main(),
        Some(AS_ROOT) => as_root::main(arguments),
        Some(REAPER) => reaper::main(arguments),
        _ if arguments.next_if(|word| word == AS_ROOT_FLAG).is_some() => as_root::main(arguments),
        _ if arguments.next_if(|word| word == IN_POD).is_some() => pod::first_process(),
        _ if arguments.next_if(|word| word == TUNNEL).is_some() => pod::tunnel(),
        _ => container::main(arguments.collect()),
    })
}
