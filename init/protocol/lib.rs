//! The protocol between a sandbox's init and its clients.
//!
//! Each connection is a Unix `SOCK_SEQPACKET` socket that carries [`Request`]s in and [`Event`]s
//! out. It stands for one process: the sandbox's main command, or one that [`Request::Start`] added.
//!
//! The init lives among hostile processes, so a client trusts no event. An init outlasts upgrades
//! of its clients, so a released type never changes, except by a new variant at its end.

pub mod link;
mod messages;
mod setup;
mod socket;
pub mod tunnel;

use rustix::thread::CapabilitySet;

pub use messages::{Command, Event, Failure, FileAction, FileTask, Request, Size, Task, Terminal};
pub use setup::{Landlock, Mount, MountKind, Setup};
pub use socket::{
    pair, receive_event, receive_message, receive_packet, receive_request, send_event,
    send_message, send_request,
};

/// Under this name, with its holder's connection as stdin, the program makes a native sandbox. It
/// sends [`Event::Forked`], and then expects a [`Setup`] and an `Option<`[`Command`]`>`.
pub const NATIVE: &str = "agentbox-native";

/// Under this name, with an engine's socket and a path of its API as arguments, the program waits
/// for the end of its stdin and then deletes that path.
pub const REAPER: &str = "agentbox-reaper";

/// Under this name, and started by the engine as root, the program gives up all but
/// [`ROOT_CAPABILITIES`] and executes its arguments. No workload can change where this path leads.
pub const AS_ROOT: &str = "/proc/1/exe";

/// As the first argument, the same. gVisor does not execute [`AS_ROOT`].
pub const AS_ROOT_FLAG: &str = "--as-root";

/// What root has in a container: Docker's default set, less `NET_RAW`, whose packet sockets the firewall
/// would not see, and `MKNOD`.
pub const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// As the first argument of a container's init: the engine lets `ptrace` pass, for the init to refuse.
pub const REFUSE_PTRACE: &str = "--refuse-ptrace";

/// As the first argument: the program is the first process of a pod, which its runtime has armed.
pub const IN_POD: &str = "--in-pod";

/// As the first argument: stdin and stdout are a [`tunnel`] for one process. The first message starts that.
pub const TUNNEL: &str = "--tunnel";

/// The variable that has a pod's limit of processes, which Kubernetes itself lacks.
pub const MAX_PROCESSES: &str = "AGENTBOX_MAX_PROCESSES";

/// What a process reads on its stderr when a system call is refused that `flag` would allow.
pub fn refusal_line(call: &str, flag: &str) -> String {
    format!(
        "agentbox: this sandbox refuses the system call {call}. If you need it, ask the user to add {flag}\n"
    )
}
