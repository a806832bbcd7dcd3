//! The keys of an Agentfile: lays one file, or one of its profiles, over the settings so far.

use std::{
    env,
    path::{Path, PathBuf},
};

use agentbox_policies::{FILE_KEYS, Network, Node, Presets, Section};
use agentbox_sandbox::{Mount, PortMapping, Seccomp, View};

use super::{
    Settings, credentials,
    values::{self, words},
};
use crate::{
    agents::Kind,
    options::{ImageScope, Runtime},
    when,
};

const PROFILE_KEYS: &[&str] = FILE_KEYS.split_last().unwrap().1;
const AGENT: &[&str] = &[
    "command",
    "args",
    "prompt_flag",
    "image",
    "build_script",
    "image_scope",
    "env_passthrough",
    "env",
    "persist_home",
    "kind",
    "own_instructions",
];
const WORKSPACE: &[&str] = &["path", "mount_point", "writable", "protect"];
const CONTAINER: &[&str] = &[
    "no_new_privileges",
    "readonly_root",
    "seccomp_profile",
    "keep",
    "publish",
    "runtime",
    "user",
];
const RESOURCES: &[&str] = &["memory", "cpus", "pids", "timeout", "grace"];
const NATIVE: &[&str] = &["enabled", "view", "hide", "seccomp", "allow_abstract_sockets"];
const NETWORK: &[&str] = &["presets", "allow", "deny", "mode"];

/// Compiling a glob is slow enough for their number to need its own bound.
const MAX_GLOBS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub presets: &'a Presets,
    pub is_profile: bool,
    /// Whether the paths and variables that it needs must exist on this host.
    pub check_host: bool,
}

impl Layer<'_> {
    pub fn section(self, node: Node<'_>) -> Section<'_> {
        let sections = [
            ("network", NETWORK),
            ("agent", AGENT),
            ("workspace", WORKSPACE),
            ("container", CONTAINER),
            ("resources", RESOURCES),
            ("native", NATIVE),
        ];
        node.section_with(if self.is_profile { PROFILE_KEYS } else { FILE_KEYS }, |key| {
            let (section, _) = sections.iter().find(|(_, keys)| keys.contains(&key))?;
            Some(format!("indent it under \"{section}:\""))
        })
    }

    pub fn apply(self, file: &Section<'_>, settings: &mut Settings) {
        let agent = subsection(file.get("agent"), AGENT);
        agent_program(&agent, settings);
        self.passthrough(agent.get("env_passthrough"), settings);
        fixed_variables(file.get("env"), settings);
        fixed_variables(agent.get("env"), settings);
        self.workspace(&subsection(file.get("workspace"), WORKSPACE), settings);
        self.mounts(file.get("mounts"), &mut settings.mounts);
        let globs = globs(file.get("redact"));
        settings.redact.extend(globs.filter_map(|n| n.parse("a glob", values::workspace_glob)));
        self.network(file.get("network"), &mut settings.network);
        if self.clears(file.get("credentials")) {
            settings.credentials.clear();
        }
        credentials::apply(
            file.get("credentials"),
            self.folder,
            self.is_profile,
            self.presets,
            &mut settings.credentials,
        );
        self.container(&subsection(file.get("container"), CONTAINER), settings);
        resources(&subsection(file.get("resources"), RESOURCES), settings);
        self.native(file.get("native"), settings);
    }

    /// Whether this is `[]` in a profile, which empties the list. Other lists are appended, so a
    /// profile would otherwise have no way to grant less than its file does.
    fn clears(self, list: Node<'_>) -> bool {
        self.is_profile && list.is_empty_list()
    }

    fn passthrough(self, list: Node<'_>, settings: &mut Settings) {
        if self.clears(list) {
            settings.passthrough.clear();
            settings.passed.clear();
        }
        let host = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let host = Vec::from_iter(host);
        for item in globs(list) {
            let (name, required) = if item.is_mapping() {
                let entry = item.section(&["name", "required"]);
                (needed(item, &entry, "name"), entry.get("required").flag() == Some(true))
            } else {
                (item, false)
            };
            let pattern = name.parse("a variable's name, or a glob such as AWS_*", |text| {
                match text.contains(['*', '?', '[']) {
                    true if required => return Err("a glob cannot be required".into()),
                    true => drop(values::one_item(text)?),
                    false => drop(values::variable_name(text)?),
                }
                let is_set = host.iter().any(|(name, value)| name == text && !value.is_empty());
                if required && self.check_host && !is_set {
                    return Err(format!("{text} is required, but is unset or empty; export it"));
                }
                values::glob(text)
            });
            let Some(pattern) = pattern else { continue };
            settings.passthrough.push(pattern.clone());
            for (name, value) in host.iter().filter(|(name, _)| pattern.is_match(name)) {
                settings.fixed.remove(name);
                settings.passed.insert(name.clone(), value.clone());
            }
        }
    }

    fn workspace(self, section: &Section<'_>, settings: &mut Settings) {
        set(&mut settings.workspace, self.existing_path(section.get("path")));
        let mount_point = section.get("mount_point").parse("a path such as /workspace", |text| {
            let path = Some(values::inner_path(text)?).filter(|path| path.is_absolute());
            path.ok_or(format!("{text:?} is not a full path; write one such as /workspace"))
        });
        set(&mut settings.container.mount_point, mount_point);
        set(&mut settings.writable, section.get("writable").flag());
        set(&mut settings.protect, section.get("protect").flag());
    }

    fn mounts(self, list: Node<'_>, mounts: &mut Vec<Mount>) {
        if self.clears(list) {
            mounts.clear();
        }
        for item in list.items() {
            let entry = item.section(&["source", "target", "readonly"]);
            let source = self.existing_path(needed(item, &entry, "source"));
            let target = needed(item, &entry, "target").parse("a path", values::inner_path);
            let read_only = entry.get("readonly").flag().unwrap_or(false);
            if let Some((source, target)) = source.zip(target) {
                mounts.push(Mount { source, target, read_only });
            }
        }
    }

    fn network(self, node: Node<'_>, network: &mut Network) {
        let section = Network::section(node);
        let own = Network::from_section(&section);
        for item in section.get("presets").items().into_iter().take(own.presets.len()) {
            item.parse("a preset", |name| self.presets.require(name));
        }
        if self.clears(section.get("presets")) {
            network.presets.clear();
        }
        if self.clears(section.get("allow")) {
            network.allow.clear();
        }
        if self.clears(section.get("inbound")) {
            network.inbound.clear();
        }
        network.inbound.extend(own.inbound);
        network.presets.extend(own.presets);
        network.allow.extend(own.allow);
        network.deny.extend(own.deny);
        if !section.get("mode").is_null() {
            network.mode = own.mode;
        }
    }

    fn container(self, section: &Section<'_>, settings: &mut Settings) {
        let options = &mut settings.container;
        set(&mut options.no_new_privileges, section.get("no_new_privileges").flag());
        set(&mut options.readonly_root, section.get("readonly_root").flag());
        let runtimes = [("runc", Runtime::Runc), ("runsc", Runtime::Runsc)];
        set(&mut options.runtime, section.get("runtime").choice(&runtimes));
        set(&mut options.as_root, section.get("user").choice(&[("caller", false), ("root", true)]));
        set(&mut options.keep, section.get("keep").flag());
        if self.clears(section.get("publish")) {
            options.publish.clear();
        }
        for port in section.get("publish").items() {
            options.publish.extend(port.parse("3000 or 8080:3000", str::parse::<PortMapping>));
        }
        let profile = section.get("seccomp_profile");
        let word = profile.text("default, unconfined or a path").unwrap_or_default();
        let seccomp = match &*word.trim().to_ascii_lowercase() {
            "default" => Some(Seccomp::Allowlist),
            "unconfined" => Some(Seccomp::Unconfined),
            _ => self.existing_path(profile).map(Seccomp::File),
        };
        set(&mut settings.container_seccomp, seccomp);
    }

    fn native(self, node: Node<'_>, settings: &mut Settings) {
        if !node.is_mapping() {
            return set(&mut settings.use_native, node.flag());
        }
        let section = subsection(node, NATIVE);
        let views = [("whitelist", View::Whitelist), ("blacklist", View::Blacklist)];
        set(&mut settings.use_native, section.get("enabled").flag());
        set(&mut settings.native.view, section.get("view").choice(&views));
        set(&mut settings.native_seccomp, section.get("seccomp").flag());
        if let Some(allowed) = section.get("allow_abstract_sockets").flag() {
            settings.native.allow_abstract_sockets = allowed;
        }
        for item in section.get("hide").items() {
            let path = item.parse("a path", |text| values::hidden_path(text, self.folder));
            settings.native.hide.extend(path);
        }
    }

    fn existing_path(self, node: Node<'_>) -> Option<PathBuf> {
        node.parse("a path", |text| {
            let path = values::host_path(text, self.folder)?;
            match path.metadata() {
                Err(error) if self.check_host => {
                    Err(format!("cannot use {path:?}: {error}; create it, or correct the path"))
                }
                _ => Ok(path),
            }
        })
    }
}

fn agent_program(agent: &Section<'_>, settings: &mut Settings) {
    if !agent.get("command").is_null() {
        // A new command resets the arguments, which were meant for the earlier one.
        (settings.args, settings.prompt_flag, settings.kind) = (Vec::new(), None, None);
        settings.command = words(agent.get("command"));
        if let Some(program) = settings.command.first_mut() {
            *program = program.trim().into();
        }
    }
    if !agent.get("args").is_null() {
        settings.args = words(agent.get("args"));
    }
    let word = |key, expected| agent.get(key).parse(expected, str::parse::<String>);
    set(&mut settings.prompt_flag, word("prompt_flag", "a flag such as --prompt"));
    set(&mut settings.persist_home, agent.get("persist_home").flag());
    set(&mut settings.kind, agent.get("kind").choice(&Kind::NAMES));
    set(&mut settings.own_instructions, agent.get("own_instructions").flag());

    let options = &mut settings.container;
    set(&mut options.image, word("image", "an image's name"));
    if let Some(script) = agent.get("build_script").text("the script as one text, after a |") {
        options.build_script = Some(script.into()).filter(|_| !script.trim().is_empty());
    }
    let scopes = [("workspace", ImageScope::Workspace), ("shared", ImageScope::Shared)];
    set(&mut options.image_scope, agent.get("image_scope").choice(&scopes));
}

fn fixed_variables(list: Node<'_>, settings: &mut Settings) {
    for item in list.items() {
        let entry = item.section(&["name", "value"]);
        let name = needed(item, &entry, "name").parse("a name", values::variable_name);
        let value = entry.get("value").text("the value as text").unwrap_or_default();
        settings.fixed.extend(name.map(|name| (name, value.into())));
    }
}

fn resources(section: &Section<'_>, settings: &mut Settings) {
    let limits = &mut settings.resources;
    set(&mut limits.memory, section.get("memory").parse("a size", values::memory));
    set(&mut limits.cpus, section.get("cpus").parse("a number", values::cpus));
    set(&mut limits.pids, section.get("pids").parse("a number", values::pids));
    set(&mut settings.timeout, section.get("timeout").parse("a duration", values::timeout));
    set(&mut settings.grace, section.get("grace").parse("a duration", when::duration));
}

fn subsection<'a>(node: Node<'a>, keys: &'a [&'a str]) -> Section<'a> {
    node.section_with(keys, |key| {
        FILE_KEYS.contains(&key).then(|| "it belongs at the top level".into())
    })
}

fn needed<'a>(item: Node<'a>, entry: &Section<'a>, key: &str) -> Node<'a> {
    let value = entry.get(key);
    if value.text("text").is_none_or(|text| text.trim().is_empty()) {
        item.add_problem(format_args!("this entry needs a {key}; add \"{key}:\""));
    }
    value
}

fn globs(list: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let items = list.items();
    if let Some(excess) = items.get(MAX_GLOBS) {
        excess.add_problem(format_args!(
            "this list has more than {MAX_GLOBS} items; use wider globs"
        ));
    }
    items.into_iter().take(MAX_GLOBS)
}

fn set<T>(setting: &mut Option<T>, value: Option<T>) {
    if value.is_some() {
        *setting = value;
    }
}
