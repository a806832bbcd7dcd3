//! The D-Bus interface, from the caller's side.

use zbus::{Fd, OwnedFd};

use crate::{
    Adoption, BrokerRefusal, Lease, Mask, Notice, Request, SandboxStatus, Usage, pod::PodDenial,
};

/// The daemon's name on a bus.
pub const BUS_NAME: &str = "org.agentbox.Daemon1";
/// The one object that the daemon serves.
pub const OBJECT_PATH: &str = "/org/agentbox/Daemon1";

/// Why a call failed. Each text is a sentence for the user, with the cause and the fix.
#[derive(Debug, zbus::DBusError)]
#[zbus(prefix = "org.agentbox.Error")]
pub enum Error {
    /// The connection failed, or the daemon is gone.
    #[zbus(error)]
    ZBus(zbus::Error),
    /// The caller may not do this.
    NotPermitted(String),
    /// The caller has no such sandbox.
    NotFound(String),
    /// An argument is wrong.
    Invalid(String),
    /// The daemon could not do it, and opened nothing.
    Failed(String),
    /// A change of policy is in force but not stored or logged, or is only partly in force.
    Incomplete(String),
    /// One of the sandbox's own deny rules forbids it. The text is that rule.
    Denied(String),
}

impl Error {
    /// Whether the daemon did not answer in time. It may still carry out the call.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::ZBus(zbus::Error::InputOutput(error))
            if error.kind() == std::io::ErrorKind::TimedOut)
    }
}

/// The daemon. A `sandbox` argument is a name or an id.
#[zbus::proxy(
    interface = "org.agentbox.Daemon1",
    default_service = "org.agentbox.Daemon1",
    default_path = "/org/agentbox/Daemon1"
)]
pub trait Daemon {
    /// Makes and arms a sandbox, held by the calling process.
    fn create(&self, request: &Request) -> Result<Lease, Error>;

    /// Confines a container until its first process ends. For root only. If this fails, the
    /// container must not run.
    fn adopt(&self, adoption: &Adoption) -> Result<(), Error>;

    /// For root only. If a container with this named policy needs a CA: a new folder to mount
    /// read-only at [`SANDBOX_DIR`](crate::paths::SANDBOX_DIR), which `adopt` fills. Otherwise empty.
    fn stage_view(&self, policy: &str) -> Result<String, Error>;

    /// For root only. The folder that each container of an adopted pod mounts read-only at
    /// [`SANDBOX_DIR`](crate::paths::SANDBOX_DIR), and whether the pod has a CA.
    fn pod_view(&self, uid: &str) -> Result<(String, bool), Error>;

    /// For root only. Checks that a further container of a pod is within the pod's sandbox. After an
    /// error it must not run.
    fn join_pod(&self, container: &Adoption) -> Result<(), Error>;

    /// For root only. Gives the pods that name this SandboxPolicy the node's present
    /// [copy](crate::pod::PodPolicy) of it.
    fn reload_pod_policy(&self, namespace: &str, name: &str) -> Result<(), Error>;

    /// For root only. Waits for the next denial that is to become an event. Their rate is bounded.
    #[zbus(no_autostart)]
    fn next_pod_denial(&self) -> Result<PodDenial, Error>;

    /// Reads the administrator's files again. For root only. If one is bad, nothing changes.
    fn reload(&self) -> Result<(), Error>;

    /// What is wrong with the daemon, a sentence each.
    fn problems(&self) -> Result<Vec<String>, Error>;

    /// What the host lacks and the daemon does without, a sentence each.
    fn limitations(&self) -> Result<Vec<String>, Error>;

    /// A denial other than a repeat, as a line of the log. Sent on the system bus only, where
    /// only root may hear it.
    #[zbus(signal)]
    fn denied(&self, sandbox: &str, owner: u32, entry: &str);

    /// Moves a child of the caller, given as a pidfd, into the sandbox's cgroup.
    fn place(&self, sandbox: &str, child: Fd<'_>) -> Result<(), Error>;

    /// A non-blocking `SOCK_SEQPACKET` connection to the sandbox's init. If the init has not started
    /// yet, the connection waits in its backlog, and is reset if the daemon restarts meanwhile.
    /// [`Error::Invalid`] for an adopted container, and for a sandbox of an earlier release.
    fn connect(&self, sandbox: &str) -> Result<OwnedFd, Error>;

    /// For the holder. Mounts over paths inside the sandbox: now if it runs, and at each later start
    /// before the gate opens. A path that is missing, or has a link in it, is skipped. For each
    /// mask, the answer is whether a mount was needed. A restarted daemon must be told them again.
    fn mask(&self, sandbox: &str, masks: &[Mask]) -> Result<Vec<bool>, Error>;

    /// Sends TERM to the sandbox's init, or to an adopted container's first process. Where neither
    /// is known, every process in the sandbox gets it. The holder never does. True if any process
    /// was signalled.
    fn terminate(&self, sandbox: &str) -> Result<bool, Error>;

    /// For the holder. Freezes every process in the sandbox and waits until none runs, or thaws them.
    fn set_frozen(&self, sandbox: &str, frozen: bool) -> Result<(), Error>;

    /// Kills what still runs in the sandbox, completes its log and removes all its state.
    fn remove(&self, sandbox: &str) -> Result<(), Error>;

    /// What the sandbox has used so far.
    fn usage(&self, sandbox: &str) -> Result<Usage, Error>;

    /// Whether the TCP connection from one `ADDRESS:PORT` of the host's loopback to another was made by the
    /// caller's user, and neither in a sandbox nor for one.
    fn is_own_connection(&self, from: &str, to: &str) -> Result<bool, Error>;

    /// The caller's sandboxes; for root, all.
    fn list(&self) -> Result<Vec<SandboxStatus>, Error>;

    /// Waits for the next [`Notice`]. Calling again says that the last one is done, which releases
    /// the process that is held for it. Ends with [`Error::NotFound`] when the sandbox does.
    // zbus leaves a call that has flags without the connection's timeout, as a long poll needs.
    #[zbus(no_autostart)]
    fn next_notice(&self, sandbox: &str) -> Result<Notice, Error>;

    /// Has the sandbox's holder relay from these listeners to a port of the container.
    fn publish(&self, sandbox: &str, listeners: &[Fd<'_>], port: u16) -> Result<(), Error>;

    /// A non-blocking TCP connection to a port on a container's loopback.
    fn dial(&self, sandbox: &str, port: u16) -> Result<OwnedFd, Error>;

    /// Whether the administrator's deny rules and ceiling let the holder's broker reach `upstream`,
    /// written `HOST:PORT`, at `address`. With an empty address, the name alone is judged. A deny rule of the
    /// sandbox's own gives [`Error::Denied`].
    fn may_reach(&self, sandbox: &str, upstream: &str, address: &str) -> Result<bool, Error>;

    /// Logs a refusal by the holder's broker.
    fn log_refusal(&self, sandbox: &str, refusal: &BrokerRefusal) -> Result<(), Error>;

    /// Adds an allow rule, for good if `seconds` is 0.
    fn allow(&self, sandbox: &str, rule: &str, seconds: u32) -> Result<(), Error>;

    /// Takes back what a rule allows, for good if `seconds` is 0, and resets the connections that
    /// relied on it. An allow rule of that spelling is removed; if other rules still allow some of
    /// it, it becomes a deny rule, and the answer is true.
    fn revoke(&self, sandbox: &str, rule: &str, seconds: u32) -> Result<bool, Error>;

    /// The sandbox's policy as the text of a policy file, without its temporary changes.
    fn get_policy(&self, sandbox: &str) -> Result<String, Error>;

    /// Replaces the policy, and resets the connections that the new one denies. If the text is
    /// not valid, the old policy stays.
    fn set_policy(&self, sandbox: &str, policy: &str) -> Result<(), Error>;

    /// Like `set_policy`, but makes only the changes that lead from `base`, an earlier answer of
    /// `get_policy`, to `edited`. True if the policy had changed since; those changes stay.
    fn edit_policy(&self, sandbox: &str, base: &str, edited: &str) -> Result<bool, Error>;

    /// For the holder. With `everything`, all public names and addresses are allowed besides the
    /// policy's. The rules in `only` open no private address, also if a later policy brings them.
    fn set_public_access(
        &self,
        sandbox: &str,
        everything: bool,
        only: &[String],
    ) -> Result<(), Error>;

    /// Limits the time from when the sandbox's gate is next passed. The holder is to send TERM at
    /// the limit, and the daemon does if the holder is stopped. After the grace period, the daemon
    /// kills what is left. A limit cannot be changed.
    fn set_time_limit(&self, sandbox: &str, limit_ms: u64, grace_ms: u64) -> Result<(), Error>;

    /// Whether the daemon has signalled the workload because its time ran out.
    fn has_timed_out(&self, sandbox: &str) -> Result<bool, Error>;
}
