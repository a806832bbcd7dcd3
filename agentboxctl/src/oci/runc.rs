//! A command line of runc, and the real runc behind it.

use std::{
    ffi::OsString,
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{State, TIMEOUT};

/// The flags before the verb that take a value.
const GLOBAL_OPTIONS: [&str; 5] = ["root", "log", "log-format", "criu", "rootless"];

pub struct RuncCall {
    program: PathBuf,
    arguments: Vec<OsString>,
    /// Where the verb is among the arguments.
    verb: usize,
}

impl RuncCall {
    pub fn new(program: PathBuf, arguments: Vec<OsString>) -> Self {
        let mut verb = 0;
        while let Some(flag) = arguments.get(verb).and_then(|it| it.to_str()?.strip_prefix('-')) {
            verb += 1 + usize::from(GLOBAL_OPTIONS.contains(&flag.trim_start_matches('-')));
        }
        Self { program, verb: verb.min(arguments.len()), arguments }
    }

    /// The same call with more global flags. They come last, so they count over the engine's.
    pub fn with_flags(&self, flags: &[&str]) -> Self {
        let mut arguments = self.arguments.clone();
        arguments.splice(self.verb..self.verb, flags.iter().map(OsString::from));
        Self::new(self.program.clone(), arguments)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }

    /// The verb, if it has arguments, and the last of those, where containerd puts the id.
    pub fn verb_and_id(&self) -> Option<(&str, &str)> {
        let [verb, .., id] = &self.arguments[self.verb..] else { return None };
        Some((verb.to_str()?, id.to_str().unwrap_or_default()))
    }

    /// The value of a flag, given as `--name value` or `--name=value`.
    pub fn option(&self, name: &str) -> Option<&Path> {
        self.arguments.iter().enumerate().find_map(|(index, argument)| {
            match argument.to_str()?.strip_prefix("--")?.strip_prefix(name)? {
                "" => self.arguments.get(index + 1).map(Path::new),
                rest => rest.strip_prefix('=').map(Path::new),
            }
        })
    }

    pub async fn state(&self, id: &str) -> Result<State> {
        serde_json::from_slice(&self.run(&["state", id]).await?).context("cannot read runc's state")
    }

    /// Runs another verb with the same global flags.
    pub async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.arguments[..self.verb]).args(arguments).stdin(Stdio::null());
        let output = timeout(TIMEOUT, command.kill_on_drop(true).output()).await;
        let stuck =
            || format!("`{} {}` did not end in {TIMEOUT:?}", self.program.display(), arguments[0]);
        let output = output.ok().with_context(stuck)?.with_context(|| self.missing())?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "runc {} failed: {}", arguments[0], stderr.trim());
        Ok(output.stdout)
    }

    /// Runs the call with our own streams. The error has the reason from runc's log.
    pub fn finish(&self) -> Result<()> {
        let status = self.command().status().with_context(|| self.missing())?;
        let failure = || format!("{} failed ({status})", self.program.display());
        ensure!(status.success(), self.last_error().unwrap_or_else(failure));
        Ok(())
    }

    /// Replaces this process with runc. Returns only if that fails.
    pub fn exec(&self) -> anyhow::Error {
        let error = self.command().exec();
        anyhow::Error::new(error).context(self.missing())
    }

    /// Adds an error to runc's log, from which the engine takes the message for its user.
    pub fn log(&self, message: &str) {
        let entry = json!({ "level": "error", "msg": message, "time": jiff::Timestamp::now() });
        if let Some(path) = self.option("log") {
            let log = File::options().create(true).append(true).open(path);
            let _ = log.and_then(|mut log| log.write_all(format!("{entry}\n").as_bytes()));
        }
    }

    /// The message of the last entry in runc's log.
    fn last_error(&self) -> Option<String> {
        let log = std::fs::read_to_string(self.option("log")?).ok()?;
        let entry: serde_json::Value = serde_json::from_str(log.lines().next_back()?).ok()?;
        Some(entry["msg"].as_str()?.into())
    }

    pub fn missing(&self) -> String {
        format!(
            "cannot run {}; install it, or give its path with --runc or --runsc",
            self.program.display()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(line: &str) -> RuncCall {
        RuncCall::new("runc".into(), line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn the_verb_is_found_behind_global_flags_and_their_values() {
        let call =
            call("--root start --log-format=json --systemd-cgroup --log /l create --bundle=/b c1");
        assert_eq!(call.verb_and_id(), Some(("create", "c1")));
        assert_eq!(call.option("log"), Some(Path::new("/l")));
        assert_eq!(call.option("bundle"), Some(Path::new("/b")));
    }

    #[test]
    fn a_question_about_runc_itself_names_no_container() {
        for line in ["--version", "features", "--root"] {
            assert_eq!(call(line).verb_and_id(), None, "{line}");
        }
    }
}
