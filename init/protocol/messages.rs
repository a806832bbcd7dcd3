//! What a running init is asked, and what it reports.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// What a client asks of the init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Starts a process. With it come a new connection for that process, and its stdin, stdout and
    /// stderr unless it gets a new terminal.
    Start(Task),
    /// Signals the main command, or the process group of an added one. Without a main command,
    /// a signal that would end one goes to all added commands, and the sandbox ends with them.
    Signal(i32),
    /// Sets the size of the init's own terminal, which a container's main command shares. Under gVisor
    /// an added command's is set in this way too.
    Resize(Size),
}

/// What a new process does. One that copies a file exits with 0 or an `errno`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Runs a program.
    Run(Command),
    /// Reads or writes a file.
    File(FileTask),
}

/// Something to do with a file, with the sandbox's own view and rights.
#[derive(Debug, Serialize, Deserialize)]
pub struct FileTask {
    /// What to do.
    pub action: FileAction,
    /// A relative one starts at the workspace.
    pub path: OsString,
    /// If there are any, the path must lead into one of these folders, or it fails with EXDEV.
    pub within: Vec<OsString>,
}

/// What is written comes on stdin in pieces, each after its length in four bytes, the most significant
/// first. An empty piece ends it, so that a client's death is not taken for the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileAction {
    /// Copies a regular file to stdout.
    Read,
    /// Replaces a regular file in one step, and makes the folders above it.
    Replace,
    /// Adds to the end of one, likewise.
    Append,
    /// Prints a folder's entries, each as `MODE SIZE SECONDS NAME` and a NUL.
    List,
}

/// A program to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    /// Added to the sandbox's own.
    pub variables: Vec<(String, String)>,
    /// Where it starts, if not in the workspace.
    pub folder: Option<OsString>,
    /// Its controlling terminal.
    pub terminal: Terminal,
    /// If not, `splice` and `sendfile` fail with EINVAL for it and all that it starts.
    pub may_splice: bool,
}

/// A command's controlling terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terminal {
    /// It starts a session without one.
    None,
    /// It starts a session on a new one, whose master comes with [`Event::Started`]. No descriptor
    /// can leave gVisor, so there the request brings a socket, which the init joins to the master.
    New(Size),
    /// It stays in the init's process group, which at first is the holder's.
    Shared,
    /// It becomes the foreground job of the init's terminal, if that has one.
    Foreground,
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// In lines.
    pub rows: u16,
    /// In characters.
    pub columns: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

impl From<Size> for rustix::termios::Winsize {
    fn from(size: Size) -> Self {
        Self { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
    }
}

/// What the init reports of a connection's process.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// A native sandbox's init exists, as a child of the holder. This is its pid there.
    Forked(i32),
    /// The process runs.
    Started,
    /// It could not be started.
    Failed(Failure),
    /// It has ended.
    Exited {
        /// Its exit code, or 128 plus the signal that ended it.
        status: u8,
        /// Whether the init was sent a signal from outside, as when an engine stops a container.
        was_stopped: bool,
        /// Whether it was a signal that ended an added command.
        was_killed: bool,
    },
    /// A signal has stopped the main command.
    Stopped,
}

/// Why a process was not started. A number is an `errno`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The kernel refused a user namespace, or the rights in it.
    Namespaces(i32),
    /// The sandbox could not be set up or armed. The text is a sentence for the user.
    Setup(String),
    /// The command's folder cannot be entered.
    Folder(i32),
    /// The program cannot be executed.
    Program(i32),
    /// The init is older than the request.
    UnknownRequest,
    /// The tunnel to it broke, before its start or after. No init sends this.
    Lost,
}
