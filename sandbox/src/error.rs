//! Why a call failed.

use std::{ffi::OsString, io, path::PathBuf, sync::Arc, time::Duration};

use agentbox_api::CALL_TIMEOUT;

/// The result of a call of this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each text is a sentence for the user, with the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What was asked for is wrong or unsafe, and nothing was started.
    #[error("{0}")]
    Invalid(String),
    /// Nothing listens on the daemon's socket.
    #[error("agentboxd is not running")]
    NoDaemon,
    /// The daemon refused a call, or did not answer.
    #[error("{0}")]
    Daemon(String),
    /// The caller has no such sandbox.
    #[error("{0}")]
    NotFound(String),
    /// The container engine is unfit, refused a call, or did not answer.
    #[error("{0}")]
    Engine(String),
    /// The Kubernetes cluster refused a call, or did not answer.
    #[error("{0}")]
    Cluster(String),
    /// A pod of this name exists.
    #[error("there is a pod {0} already; choose another name")]
    Exists(String),
    /// The kernel refused the namespaces of a native sandbox.
    #[error(
        "cannot set up a user namespace: {0}; `agentboxctl doctor` gives the fix, or use --image"
    )]
    Namespaces(Arc<io::Error>),
    /// The sandbox, or a process in it, could not be set up.
    #[error("{0}")]
    Setup(String),
    /// A repository or a record could not be read or written.
    #[error("{0}")]
    Workspace(String),
    /// A command's program was not found, or cannot be executed.
    #[error("cannot run {program:?}: {cause}")]
    Program {
        /// The command's first word.
        program: OsString,
        /// What `execve` said.
        cause: Arc<io::Error>,
    },
    /// A file in the sandbox could not be read or written.
    #[error("cannot use {path:?} in the sandbox: {cause}")]
    File {
        /// The path as it was given.
        path: PathBuf,
        /// What the sandbox's kernel said.
        cause: Arc<io::Error>,
    },
    /// A file or a command's output has more than this many bytes.
    #[error("the sandbox sent more than the limit of {0} bytes")]
    TooLarge(u64),
    /// The sandbox has ended.
    #[error("the sandbox has ended")]
    Ended,
    /// The sandbox's init did not answer, or not as it should.
    #[error("the sandbox's init {0}; stop the sandbox")]
    Protocol(&'static str),
    /// The caller's own step in a start failed.
    #[error("{0}")]
    Cancelled(String),
    /// A system call failed in this process.
    #[error(transparent)]
    Io(Arc<io::Error>),
}

impl Error {
    pub(crate) fn invalid(error: anyhow::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }

    pub(crate) fn workspace(error: anyhow::Error) -> Self {
        Self::Workspace(format!("{error:#}"))
    }

    pub(crate) fn engine(error: anyhow::Error) -> Self {
        Self::Engine(format!("{error:#}"))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

/// Gives the daemon's own sentence, without the name of the D-Bus error.
impl From<agentbox_api::Error> for Error {
    fn from(error: agentbox_api::Error) -> Self {
        use agentbox_api::Error::*;
        Self::Daemon(match error {
            _ if error.is_timeout() => format!(
                "agentboxd did not answer within {CALL_TIMEOUT:?}, and may still carry out the \
                 request; see its log, and restart it if it is stuck"
            ),
            ZBus(error) if error.to_string().contains("Error.UnknownMethod") => OLD_DAEMON.into(),
            ZBus(error) => format!("lost the connection to agentboxd ({error}); see its log"),
            Denied(rule) => format!("the deny rule {rule} forbids it"),
            NotFound(text) => return Self::NotFound(text),
            NotPermitted(text) | Invalid(text) | Incomplete(text) | Failed(text) => text,
        })
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_not_found() => Self::NotFound(status.message),
            kube::Error::Api(status) if status.is_already_exists() => {
                Self::Exists(status.details.map(|it| it.name).unwrap_or_default())
            }
            kube::Error::Api(status) => {
                Self::Cluster(format!("the cluster refused: {}", status.message))
            }
            error => Self::Cluster(format!("cannot reach the cluster's API server: {error}")),
        }
    }
}

/// Waits a while for the answer to a call of Kubernetes' API.
pub async fn ask_cluster<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    const TIMEOUT: Duration = Duration::from_secs(30);
    let silent = |_| Error::Cluster(format!("the cluster did not answer within {TIMEOUT:?}"));
    Ok(tokio::time::timeout(TIMEOUT, call).await.map_err(silent)??)
}

pub const OLD_DAEMON: &str = "the running agentboxd is older than this program; end it and start \
                              it again, which leaves sandboxes running";
