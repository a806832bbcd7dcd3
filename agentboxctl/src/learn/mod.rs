//! `agentboxctl learn`: from a run's log to the policy that it needed.

mod save;
pub mod suggest;
mod unneeded;

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Write},
    path::PathBuf,
};

use agentbox_api::log::{Entry, Filter, Kind, read_policy};
use agentbox_policies::{
    Destination, Host, Mode, Moment, Network, Policy, Presets, Reason, Rule, Target, yaml,
};
use anyhow::{Context, Result};

use crate::{log, presets, terminal::say};

/// The most hosts that a preset may add to those that were used.
const MAX_EXTRA_RULES: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name, for its latest run, or its id
    sandbox: String,
    /// Add the missing rules to a policy file instead [default: the run's own, or else ./Agentfile]
    #[arg(long, value_name = "FILE")]
    save: Option<Option<PathBuf>>,
}

pub async fn main(Args { sandbox, save }: &Args) -> Result<()> {
    let only = |sandbox: &str| Filter { sandbox: Some(sandbox.into()), ..Filter::default() };
    let runs = log::visible(only(sandbox));
    let files = [runs.files()?, runs.allowed_files()?].concat();
    // Runs that began in the same second are told apart by when they last wrote.
    let written = |path: &std::path::Path| path.metadata().and_then(|file| file.modified()).ok();
    let latest = files.iter().max_by_key(|(file, path)| (file.started, written(path)));
    let (file, path) = latest.with_context(|| {
        format!(
            "the log has nothing on {sandbox:?}: check the name; a run that used no network may \
             have no log"
        )
    })?;
    let allowed = log::read_allowed(&path.with_file_name(file.allowed()))?;
    let parts = log::visible(only(file.id.as_str())).files()?;
    let base = match (parts.last(), &allowed) {
        (Some((_, part)), _) => read_policy(part, log::warn)?,
        (None, allowed) => allowed.as_ref().context("the run's log cannot be read")?.policy.clone(),
    };
    let mut draft = PolicyDraft::new(&base, presets::known()?)?;
    log::visible(only(file.id.as_str())).read_new(|entry| {
        draft.add_denial(&entry);
        anyhow::Ok(())
    })?;
    if draft.lost > 0 {
        say(format_args!("warning: {} denials were lost, so rules may be missing", draft.lost));
    }
    if draft.has_local_names {
        say("warning: left out names that resolve to local addresses, which no name rule opens");
    }
    if let Some(named) = save {
        return save::add(named.clone(), &file.id, draft.missing_rules()).await;
    }
    let unneeded = allowed.map(|it| unneeded::comments(&draft.base, &it)).unwrap_or_default();
    Ok(io::stdout().write_all((unneeded + &draft.into_yaml()).as_bytes())?)
}

struct PolicyDraft {
    base: Network,
    presets: Presets,
    policy: Policy,
    /// By their text, for a stable order.
    needs: BTreeMap<String, Destination>,
    request_rules: BTreeMap<String, Rule>,
    lost: u64,
    has_local_names: bool,
}

impl PolicyDraft {
    fn new(base: &Network, presets: Presets) -> Result<Self> {
        let base = base.expand(&presets)?;
        Ok(Self {
            policy: Policy::from(&base),
            base,
            presets,
            needs: BTreeMap::new(),
            request_rules: BTreeMap::new(),
            lost: 0,
            has_local_names: false,
        })
    }

    fn add_denial(&mut self, entry: &Entry) {
        if entry.kind == Kind::Lost {
            self.lost = self.lost.saturating_add(entry.count);
        }
        self.has_local_names |= entry.reason == Some(Reason::LocalAddress);
        self.request_rules.extend(suggest::request_rule(entry).map(|it| (it.to_string(), it)));
        let Some(need) = suggest::destination(entry) else { return };
        let missing = match self.policy.decide(&need, Moment(0)) {
            Ok(rule) => {
                entry.reason == Some(Reason::PrivateAddress)
                    && matches!(rule.target(), Target::Wildcard(_))
            }
            Err(refusal) => refusal.reason != Reason::DenyRule,
        };
        if missing {
            self.needs.insert(need.to_string(), need);
        }
    }

    fn missing_rules(&self) -> Vec<Rule> {
        // A rule for any port of a name permits its lookup too.
        let dialled: HashSet<&Host> =
            self.needs.values().filter(|need| need.port.is_some()).map(|need| &need.host).collect();
        let needs = self.needs.values();
        let needs = needs.filter(|need| need.port.is_some() || !dialled.contains(&need.host));
        let mut listed: HashSet<Rule> = self.base.allow.iter().cloned().collect();
        // A plain rule for a host's other port would make its request rules useless.
        let is_narrowed = |plain: &Rule| self.base.allow.iter().any(|rule| plain.overrides(rule));
        let rule = |need: &Destination| match suggest::rule(need)? {
            plain if is_narrowed(&plain) => need.to_string().parse().ok(),
            plain => Some(plain),
        };
        let rules = needs.filter_map(rule).chain(self.request_rules.values().cloned());
        rules.filter(|rule| listed.insert(rule.clone())).collect()
    }

    fn into_yaml(self) -> String {
        let missing = self.missing_rules();
        let mut network = Network { mode: Mode::Enforce, ..self.base };
        network.allow.extend(missing);
        fold_presets(&mut network, &self.presets) + &network.to_yaml()
    }
}

/// Puts presets in place of the rules that make up most of them. Returns comments that name what
/// this adds.
fn fold_presets(network: &mut Network, presets: &Presets) -> String {
    let mut comments = String::new();
    let wanted: HashSet<Rule> = network.allow.iter().cloned().collect();
    for preset in presets.iter() {
        let (used, extra): (Vec<_>, Vec<_>) =
            preset.allow.iter().partition(|&rule| wanted.contains(rule));
        let fits = used.len() > extra.len()
            && used.iter().any(|rule| network.allow.contains(rule))
            && extra.len() <= MAX_EXTRA_RULES
            && !extra.iter().any(|plain| wanted.iter().any(|rule| plain.overrides(rule)))
            && extra.iter().all(|rule| matches!(rule.target(), Target::Name(_)));
        if !fits {
            continue;
        }
        network.allow.retain(|rule| !preset.allow.contains(rule));
        network.presets.push(preset.name.clone());
        if !extra.is_empty() {
            let extra = extra.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            comments += &yaml::comment(&format!("The preset {} also allows: {extra}", preset.name));
        }
    }
    comments
}

#[cfg(test)]
mod tests {
    use Reason::*;

    use super::*;
    use crate::log::samples::entry;

    fn learn(base: &str, denials: &[(&str, Reason)]) -> (Network, String) {
        let mut draft =
            PolicyDraft::new(&Network::from_yaml(base, "base").unwrap(), Presets::builtin())
                .unwrap();
        denials
            .iter()
            .for_each(|&(destination, reason)| draft.add_denial(&entry(destination, reason)));
        let yaml = draft.into_yaml();
        (Network::from_yaml(&yaml, "learned").unwrap(), yaml)
    }

    fn allowed(network: &Network) -> String {
        network.allow.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_destination_gets_its_narrowest_rule_and_the_result_enforces() {
        let denials = [
            ("web.test", UnlistedName),
            ("web.test:80", UnlistedName),
            ("web.test:443", UnlistedName),
            ("git.test", UnlistedName),
            ("git.test:22", UnlistedName),
            ("looked-up.test", UnlistedName),
            ("ntp.test:123/udp", UnlistedName),
            ("[2001:db8::1]:443", BareAddress),
            ("host:5432", HostPort),
        ];
        let (network, _) = learn("network: {mode: audit}", &denials);
        assert_eq!(
            allowed(&network),
            "[2001:db8::1]:443 git.test:22 host:5432 looked-up.test ntp.test:123/udp web.test"
        );
        assert_eq!(network.mode, Mode::Enforce);
    }

    #[test]
    fn what_no_allow_rule_should_answer_is_left_out() {
        let denials = [
            ("a.test.corp.test", SearchSuffix),
            ("down.test", Outage),
            ("bad.test", DenyRule),
            ("bad.test:443", UnlistedName),
            ("old.test:443", ExpiredAddress),
        ];
        let (network, _) = learn("network: {allow: a.test, deny: bad.test}", &denials);
        assert_eq!((allowed(&network).as_str(), network.deny.len()), ("a.test", 1));

        let odd = Entry { name: "a\\032b.test".parse().ok(), ..entry("x.test", UnlistedName) };
        assert_eq!(suggest::destination(&odd), None);
    }

    #[test]
    fn a_private_address_behind_a_wildcard_needs_the_exact_name() {
        let denials = [("db.corp.test", PrivateAddress), ("www.corp.test", UnlistedName)];
        let (network, _) = learn("network: {allow: '*.corp.test'}", &denials);
        assert_eq!(allowed(&network), "*.corp.test db.corp.test");
    }

    #[test]
    fn a_preset_stands_in_only_if_most_of_it_was_used_and_its_rest_is_named() {
        let hosts = [
            "gitlab.com:443",
            "gitlab.com:22",
            "registry.gitlab.com:443",
            "github.com:443",
            "huggingface.co:443",
            "cdn-lfs.huggingface.co:443",
        ];
        let (network, yaml) = learn("", &hosts.map(|host| (host, UnlistedName)));
        assert_eq!(network.presets, ["gitlab"]);
        assert_eq!(allowed(&network), "cdn-lfs.huggingface.co github.com huggingface.co");
        assert!(
            yaml.starts_with("# The preset gitlab also allows: cdn.registry.gitlab-static.net\n")
        );
    }
}
