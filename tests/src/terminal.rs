//! A command under a real pseudo-terminal, with the test at the keyboard.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Child;
use std::sync::{Arc, Weak};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::process::Capture;
use crate::users::User;
use crate::wait::{PATIENCE, poll};

/// A terminal of 80 columns and 24 rows, with a session on it. Dropping it kills the command.
pub struct Terminal {
    keyboard: Arc<File>,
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
        let keyboard = Arc::new(File::from(master));
        Self { screen: Capture::of(Screen(Arc::downgrade(&keyboard))), keyboard, child }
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

    /// Closes the window, and returns the command's exit status.
    #[track_caller]
    pub fn hang_up(mut self) -> Option<i32> {
        self.keyboard = Arc::new(File::open("/dev/null").expect("the lab has /dev/null"));
        self.finish()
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

/// Reads the terminal without keeping it open.
struct Screen(Weak<File>);

impl Read for Screen {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let moment = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        while let Some(mut master) = self.0.upgrade() {
            let output = &mut [PollFd::new(&master, PollFlags::IN)];
            if rustix::event::poll(output, Some(&moment)) == Ok(1) {
                return master.read(buffer);
            }
        }
        Ok(0)
    }
}

fn resize(terminal: impl std::os::fd::AsFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("it is a terminal");
}
