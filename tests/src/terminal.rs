//! A command under a real pseudo-terminal, with the test at the keyboard.

use std::fs::File;
use std::io::Write;
use std::process::Child;

use rustix::termios::{Winsize, tcsetwinsize};

use crate::process::Capture;
use crate::users::User;
use crate::wait::{PATIENCE, poll};

/// A terminal of 80 columns and 24 rows, with a session on it. Dropping it kills the command.
pub struct Terminal {
    keyboard: File,
    screen: Capture,
    child: Child,
}

impl Terminal {
    /// Runs a shell command as the leader of a new session.
    pub fn open(user: User, script: impl AsRef<str>) -> Self {
        let pair = nix::pty::openpty(None, None).expect("the lab has pseudo-terminals");
        let copy = |fd: &std::os::fd::OwnedFd| fd.try_clone().expect("descriptors are left");
        // Unlike the originals, the copies are not inherited.
        let (master, slave) = (copy(&pair.master), copy(&pair.slave));
        drop(pair);
        resize(&master, 24, 80);
        let mut command = user.command("setsid");
        command.args(["--ctty", "sh", "-c", script.as_ref()]).env("TERM", "xterm");
        command.stdin(copy(&slave)).stdout(copy(&slave)).stderr(slave);
        let child = command.spawn().expect("setsid is installed");
        Self { screen: Capture::of(File::from(copy(&master))), keyboard: master.into(), child }
    }

    /// Types.
    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).expect("the terminal is open");
    }

    /// Changes the window's size.
    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.keyboard, rows, columns);
    }

    /// Waits for `text`, and returns what was shown between the last such wait and it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let shown = poll(PATIENCE, || self.screen.take_until(text));
        let lossy = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        match shown {
            Some(bytes) => lossy(bytes),
            None => panic!("`{text}` never came; the screen has: {}", lossy(self.screen.take())),
        }
    }

    /// Waits for the command to end, and returns its exit status.
    #[track_caller]
    pub fn finish(mut self) -> Option<i32> {
        let status = poll(PATIENCE, || self.child.try_wait().expect("the child is ours"));
        status.expect("the command ends").code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn resize(terminal: impl std::os::fd::AsFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("it is a terminal");
}
