//! `agentboxctl allow` and `revoke`.

use std::{
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    slice,
    time::Duration,
};

use agentbox_api::SandboxName;
use agentbox_policies::{Moment, Network, Rule, Rules};
use agentbox_sandbox::Error;
use anyhow::{Result, anyhow, bail, ensure};
use jiff::SignedDuration;

use super::subject::Subject;
use crate::{
    bounds, daemon, history,
    policy_file::{List, PolicyFile},
    policy_flags, presets,
    terminal::say,
    when,
};

#[derive(clap::Args)]
pub struct Change {
    /// The sandbox's name or id
    sandbox: String,
    /// A preset, name, *.wildcard, NAME:PORT, address, range or host:PORT, or '{host: NAME, methods: [GET]}'
    #[arg(value_name = "RULE", required = true, value_parser = word)]
    words: Vec<Word>,
    /// Undo the change after this long, such as 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = seconds, conflicts_with = "save")]
    seconds: Option<u32>,
    /// Change a policy file too, also after the run [default: the sandbox's own, or else ./Agentfile]
    #[arg(long, value_name = "FILE")]
    save: Option<Option<PathBuf>>,
}

#[derive(Clone)]
enum Word {
    Rule(Rule),
    /// A preset by its own name, with its rules.
    Preset(String, Vec<Rule>),
}

/// A word without a dot or a port is a preset if there is one of that name.
fn word(text: &str) -> Result<Word, String> {
    let (rule, name) = (text.parse::<Rule>(), text.split(':').next().unwrap_or_default());
    if !name.contains('.') && (name == text || rule.is_err()) {
        let known = presets::known().map_err(|error| format!("{error:#}"))?;
        if known.get(name).is_some() {
            let preset = known.require(text).map_err(|error| error.to_string())?;
            return Ok(Word::Preset(preset.name.clone(), Vec::new()));
        }
    }
    rule.map(Word::Rule).map_err(|error| error.to_string())
}

/// Refuses a duration under a second, since the daemon takes 0 to mean permanent.
fn seconds(text: &str) -> Result<u32, String> {
    let seconds = when::duration(text).as_ref().map(Duration::as_secs)?.try_into().ok();
    seconds.filter(|&seconds| seconds > 0).ok_or("write from 1s to about 100 years".into())
}

/// `agentboxctl allow`.
pub async fn allow(change: Change) -> Result<()> {
    let (mut editor, words) = Editor::open(change).await?;
    let mut saved = Network::default();
    for word in words {
        match word {
            Word::Rule(rule) => {
                editor.allow(&rule).await.map_err(|error| editor.explain(error))?;
                saved.allow.push(rule);
            }
            Word::Preset(name, rules) => {
                editor.allow_preset(&name, &rules).await.map_err(|error| editor.explain(error))?;
                saved.presets.push(name);
            }
        }
    }
    let Some(mut file) = editor.file else { return Ok(()) };
    let denied = editor.subject.policy().await?.deny;
    for rule in &saved.allow {
        if !denied.contains(rule) {
            file.remove(List::Deny, rule)?;
        }
        file.add(List::Allow, rule)?;
    }
    saved.presets.iter().try_for_each(|name| file.add_preset(name))?;
    file.grant(&saved)?;
    file.store()
}

/// `agentboxctl revoke`.
pub async fn revoke(change: Change) -> Result<()> {
    let (mut editor, words) = Editor::open(change).await?;
    let mut denied = Vec::new();
    for word in &words {
        let result = match word {
            Word::Rule(rule) => editor.revoke(rule).await,
            Word::Preset(name, rules) => editor.revoke_preset(name, rules).await,
        };
        denied.extend(result.map_err(|error| editor.explain(error))?);
    }
    let Some(mut file) = editor.file else { return Ok(()) };
    for word in &words {
        let (name, rules, had_preset) = match word {
            Word::Rule(rule) => (rule.to_string(), slice::from_ref(rule), false),
            Word::Preset(name, rules) => (name.clone(), &rules[..], file.remove_preset(name)?),
        };
        let mut is_settled = had_preset;
        for rule in rules {
            is_settled |= file.lists(rule);
            file.remove(List::Allow, rule)?;
            // The daemon saw the file's presets as separate rules, which it could remove one by one.
            if denied.contains(rule) || file.presets_allow(rule) {
                file.add(List::Deny, rule)?;
                is_settled = true;
            }
        }
        if !is_settled {
            say(format_args!(
                "warning: {name} is not in the file's own `network`, so it comes back in the next \
                 run if a flag, a profile or your defaults give it; remove it there"
            ));
        }
    }
    file.store()
}

/// For a rule that names one host.
fn warn_if_forbidden(rule: &Rule) {
    let (Ok(to), Ok(Some(bounds))) = (rule.to_string().parse(), bounds::read()) else { return };
    if bounds.decide(&to, Moment(0)).is_err() {
        say(format_args!(
            "warning: {rule} stays closed, since this host's administrator forbids it"
        ));
    }
}

struct Editor {
    name: SandboxName,
    subject: Subject,
    /// 0 for a lasting change.
    seconds: u32,
    file: Option<PolicyFile>,
}

impl Editor {
    /// Opens the file and expands the presets first, so that a fault stops the change before it is
    /// half made.
    async fn open(
        Change { sandbox, mut words, seconds, save }: Change,
    ) -> Result<(Self, Vec<Word>)> {
        let running = async {
            let daemon = agentbox_sandbox::daemon::connect().await?;
            let status = daemon::find(&daemon, &sandbox).await?;
            Ok((daemon, status))
        };
        let ended = history::find(&sandbox).ok().flatten().filter(|record| !record.is_running());
        let (id, name, running) = match (running.await, ended) {
            (Ok((daemon, it)), _) => {
                (it.id.clone(), it.name.clone(), Some(Subject::Running(daemon, it.into())))
            }
            (Err(Error::NotFound(_) | Error::NoDaemon), Some(ended)) => {
                (ended.run.id, ended.run.name, None)
            }
            (Err(error), _) => return Err(daemon::explain_connect(error)),
        };
        for word in &mut words {
            if let Word::Preset(name, rules) = word {
                let network = Network { presets: vec![name.clone()], ..Network::default() };
                *rules = presets::expand(&network, None, None).await?.allow;
            }
        }
        let file = match save {
            Some(named) => Some(PolicyFile::open(named, &id).await?),
            None => None,
        };
        let subject = match (running, &file) {
            (Some(running), _) => running,
            (None, Some(file)) => {
                Subject::NextRun(file.network().expand(&presets::known()?)?.into())
            }
            (None, None) => {
                bail!("{name} has ended; to change the policy of its next run, add --save")
            }
        };
        Ok((Self { name, subject, seconds: seconds.unwrap_or(0), file }, words))
    }

    async fn allow(&mut self, rule: &Rule) -> Result<()> {
        policy_flags::warn(rule);
        let was_denied = self.subject.denies(rule);
        self.subject.allow(rule, self.seconds).await?;
        self.report(rule, "is allowed");
        warn_if_forbidden(rule);
        if let Some(narrow) =
            self.subject.policy().await?.allow.iter().find(|it| rule.overrides(it))
        {
            say(format_args!(
                "warning: that allows every request, so {narrow} no longer limits any"
            ));
        }
        if was_denied {
            let is_saved = self.file.as_ref().is_some_and(|file| file.denies(rule));
            let rest =
                if is_saved { "" } else { "; a file that lists it binds the next run again" };
            say(format_args!("warning: that lifts the deny rule {rule}{rest}"));
        }
        Ok(())
    }

    /// As in a file, a preset lifts no deny rule.
    async fn allow_preset(&mut self, name: &str, rules: &[Rule]) -> Result<()> {
        let (mut lasting, mut allowed) = (Rules::from(self.subject.policy().await?), Vec::new());
        let has_plain_rules = rules.iter().any(|rule| rule.requests().is_none());
        for rule in rules {
            if lasting.network.deny.contains(rule) || lasting.allow(rule, Moment::NEVER).is_err() {
                say(format_args!("warning: a deny rule keeps {rule} closed"));
                continue;
            }
            match self.subject.offer(rule, self.seconds).await? {
                None => {
                    warn_if_forbidden(rule);
                    allowed.push(rule.to_string());
                }
                // A sandbox without a CA can still use the preset's plain rules.
                Some(_) if rule.requests().is_some() && has_plain_rules => {
                    say(format_args!(
                        "warning: {rule} is left out, since a request rule must be there from the \
                         start; a run that starts with the preset has it"
                    ));
                }
                Some(refusal) => bail!(refusal),
            }
        }
        self.report(format_args!("the preset {name} ({})", allowed.join(", ")), "is allowed");
        Ok(())
    }

    /// Returns the rule if it has become a deny rule.
    async fn revoke(&mut self, rule: &Rule) -> Result<Vec<Rule>> {
        let is_denied = self.subject.revoke(rule, self.seconds).await?;
        let what = match is_denied && self.seconds == 0 {
            true => "overlaps other rules, so it is a deny rule",
            false => "is revoked",
        };
        self.report(rule, what);
        if !is_denied {
            for left in self.subject.policy().await?.allow.iter().filter(|it| rule.narrows(it)) {
                self.report(left, "is still allowed");
            }
        }
        Ok(Vec::from_iter(is_denied.then(|| rule.clone())))
    }

    /// Returns those of its rules that have become deny rules.
    async fn revoke_preset(&mut self, name: &str, rules: &[Rule]) -> Result<Vec<Rule>> {
        let opens = |policy: &Network, rule: &Rule| {
            Rules::from(policy.clone()).revoke(rule, Moment::NEVER).is_ok()
        };
        let before = self.subject.policy().await?;
        let is_open = |rule: &Rule| opens(&before, rule) || self.subject.allows_for_now(rule);
        let mut open = Vec::from_iter(rules.iter().filter(|rule| is_open(rule)));
        ensure!(
            self.file.is_some() || !open.is_empty(),
            "no rule allows a host of the preset {name}: see `agentboxctl status` for those that there are"
        );
        if self.seconds == 0 {
            self.subject.remove(rules).await?;
            // What is left is open by other rules, or for a time.
            let after = self.subject.policy().await?;
            let is_timed = |rule| self.subject.allows_for_now(rule) && !before.allow.contains(rule);
            let leaves_reads = |rule: &Rule| {
                let listed = Network {
                    allow: [&after.allow[..], slice::from_ref(rule)].concat(),
                    ..after.clone()
                };
                rule.requests().is_some()
                    && Rules::from(listed).revoke(rule, Moment::NEVER) == Ok(false)
            };
            open.retain(|rule| opens(&after, rule) && !leaves_reads(rule) || is_timed(rule));
        }
        let mut denied = Vec::new();
        for rule in open {
            denied.extend(self.revoke(rule).await?);
        }
        self.report(format_args!("the preset {name}"), "is revoked");
        Ok(denied)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if self.file.is_some() { anyhow!("{error:#}\nNothing was saved.") } else { error }
    }

    fn report(&self, what: impl Display, change: &str) {
        let when = match (&self.subject, self.seconds) {
            (Subject::NextRun(_), _) => " from its next run on".into(),
            (_, 0) => String::new(),
            (_, seconds) => format!(" for {:#}", SignedDuration::from_secs(seconds.into())),
        };
        let _ = writeln!(io::stdout(), "{}: {what} {change}{when}", self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_too_short_to_count_is_refused_rather_than_made_permanent() {
        assert_eq!(seconds("10m"), Ok(600));
        assert!(seconds("0s").is_err() && seconds("500ms").is_err());
    }
}
