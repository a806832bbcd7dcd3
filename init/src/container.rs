//! The init in a container, which the engine has confined. The main command comes as arguments and
//! has the engine's streams, so that `docker logs` and `docker restart` work as usual.

use std::{
    ffi::OsString,
    io::{self, Write},
};

use agentbox_init::{Command, Failure, REFUSE_PTRACE, Terminal, link::UNDER_GVISOR, refusal_line};

use crate::{
    gate,
    gvisor::Gvisor,
    refusals::Refusals,
    server::{self, Server},
};

pub fn main(mut words: Vec<OsString>) -> u8 {
    let mode = words
        .first()
        .and_then(|word| [REFUSE_PTRACE, UNDER_GVISOR].into_iter().find(|flag| word == flag));
    words.drain(..usize::from(mode.is_some()));
    let mut server = match set_up(mode) {
        Ok(server) => server,
        Err(why) => {
            say(&format!("the workload was not started: {why}"));
            return server::FAILURE;
        }
    };
    let program = words.first().cloned();
    let command = Command {
        words,
        variables: vec![],
        folder: None,
        terminal: Terminal::Foreground,
        may_splice: true,
    };
    match server.start_main(program.is_some().then_some(command), Vec::new()) {
        Ok(()) => server.run(),
        Err(failure) => {
            // After a restart there may be no client to explain it.
            if let (Some(program), &Failure::Program(errno)) = (program, &failure)
                && !server.has_clients()
            {
                say(&format!("cannot run {program:?}: {}", io::Error::from_raw_os_error(errno)));
            }
            server.fail(failure)
        }
    }
}

fn set_up(mode: Option<&str>) -> Result<Server, String> {
    let refuses_ptrace = mode == Some(REFUSE_PTRACE);
    let line = || (libc::SYS_ptrace as u32, refusal_line("ptrace", "--allow-ptrace"));
    let refusals = Refusals::begin(Vec::from_iter(refuses_ptrace.then(line)))
        .map_err(|error| format!("cannot load the seccomp filter: {error}"))?;
    let server = Server::new(Vec::new()).map_err(|error| error.to_string())?;
    if mode == Some(UNDER_GVISOR) {
        return Ok(server.under(Gvisor::pass_gate()?));
    }
    Ok(server.explain(refusals).listen(gate::pass()?))
}

/// In one write, since an engine's log may keep each write as a line of its own.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("agentbox: {message}\n").as_bytes());
}
