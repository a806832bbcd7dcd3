//! The caller's account inside: a name for their uid, and a home that they own.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bollard::models::ContainerCreateBody;
use rustix::process::{getgid, getuid};

use super::{options::Container, text::utf8};
use crate::{
    engine::{
        Engine, Image,
        archive::{self, Archive},
        reaper::Reaper,
        tag, unique_name,
    },
    workload::Workload,
};

/// Where build scripts install things for the user.
const BUILT_HOME: &str = "/home/agent";
/// A place that no image uses, so that a home mounted here hides nothing.
const OWN_HOME: &str = "/home/agentbox";

#[derive(Debug)]
pub struct Account {
    /// Used unless the image has one for the uid.
    name: &'static str,
    uid: u32,
    gid: u32,
    pub home: &'static str,
    /// The folders between the home and what is mounted in it, relative to it. The engine would
    /// make them for root.
    pub folders: BTreeSet<PathBuf>,
}

impl Account {
    pub fn new(options: &Container, workload: &Workload) -> Self {
        let (uid, gid) =
            if options.as_root { (0, 0) } else { (getuid().as_raw(), getgid().as_raw()) };
        let (name, home) = match (options.image.is_built, &workload.home) {
            (true, None) => ("agent", BUILT_HOME),
            (true, Some(_)) => ("agent", OWN_HOME),
            (false, None) if uid == 0 => ("root", "/root"),
            (false, _) => ("agentbox", OWN_HOME),
        };
        let mut account = Self { name, uid, gid, home, folders: BTreeSet::new() };
        for mount in &workload.mounts {
            if let Ok(below) = account.expand(&mount.target).strip_prefix(home) {
                let above = below.ancestors().skip(1).filter(|path| *path != Path::new(""));
                account.folders.extend(above.map(Into::into));
            }
        }
        account
    }

    /// As the engine and `chown` take it.
    pub fn user(&self) -> String {
        format!("{}:{}", self.uid, self.gid)
    }

    /// The options that make a tmpfs this account's. Podman refuses the kernel's own.
    pub fn tmpfs_owner(&self, engine: &Engine) -> String {
        if engine.client.is_podman() {
            return "U".into();
        }
        format!("uid={},gid={}", self.uid, self.gid)
    }

    /// Replaces a leading `~`.
    pub fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.into(), |rest| Path::new(self.home).join(rest))
    }

    /// Where installers put programs for a user, if a script may have run one.
    pub fn own_programs(&self) -> Option<String> {
        (self.name == "agent").then(|| format!("{BUILT_HOME}/.local/bin"))
    }

    /// Returns the id of an image that has this account. No program of the image is run, since it
    /// may have no shell, and its code must not run outside a sandbox unasked.
    pub async fn add_to(&self, engine: &Engine, base: &Image) -> Result<String> {
        let tag = tag("user", &[base.id.as_bytes(), format!("{self:?}").as_bytes()]);
        if let Some(image) = engine.image(&tag).await? {
            return Ok(image.id);
        }
        let spec = ContainerCreateBody {
            image: Some(base.id.clone()),
            cmd: Some(vec!["never-started".into()]),
            ..Default::default()
        };
        let draft = unique_name("draft");
        let reaper = Reaper::spawn(engine, &draft)?;
        reaper.create(spec).await?;
        let made = async {
            engine.upload(&draft, self.files(engine, &draft).await?).await?;
            engine.commit(&draft, &tag).await
        };
        let made = made.await;
        reaper.finish().await;
        made.context("cannot add your user to the image")?;
        Ok(engine.image(&tag).await?.context("the engine made no image")?.id)
    }

    async fn files(&self, engine: &Engine, draft: &str) -> Result<Vec<u8>> {
        let text = |archive: Option<Vec<u8>>| archive::first_text(&archive.unwrap_or_default());
        let passwd = text(engine.download(draft, "/etc/passwd").await?)?;
        let group = text(engine.download(draft, "/etc/group").await?)?;
        let mut archive = Archive::new();
        archive.file("etc/passwd", 0o644, &self.passwd(&passwd))?;
        archive.file("etc/group", 0o644, &self.group(&group))?;
        archive.folder(self.home, (self.uid, self.gid))?;
        for folder in &self.folders {
            let path = utf8(Path::new(self.home).join(folder).as_os_str())?;
            archive.folder(&path, (self.uid, self.gid))?;
        }
        Ok(archive.finish()?)
    }

    /// The image's own entry for the uid keeps its name; failing that, `agent` gets the uid.
    fn passwd(&self, old: &str) -> String {
        let Self { name, uid, gid, home, .. } = self;
        let mut lines: Vec<_> = old.lines().map(String::from).collect();
        let position = |index, value: &str| lines.iter().position(|l| field(l, index) == value);
        match position(2, &uid.to_string()).or_else(|| position(0, name)) {
            Some(at) => {
                let (name, shell) = (field(&lines[at], 0), field(&lines[at], 6));
                lines[at] = format!("{name}:x:{uid}:{gid}::{home}:{shell}");
            }
            None => lines.push(format!("{name}:x:{uid}:{gid}::{home}:/bin/sh")),
        }
        lines.join("\n") + "\n"
    }

    fn group(&self, old: &str) -> String {
        let Self { name, gid, .. } = self;
        let mut lines: Vec<_> = old.lines().map(String::from).collect();
        if !lines.iter().any(|line| field(line, 2) == gid.to_string()) {
            lines.retain(|line| field(line, 0) != *name);
            lines.push(format!("{name}:x:{gid}:"));
        }
        lines.join("\n") + "\n"
    }
}

fn field(line: &str, index: usize) -> &str {
    line.split(':').nth(index).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(uid: u32) -> Account {
        Account { name: "agent", uid, gid: uid, home: "/h", folders: BTreeSet::new() }
    }

    #[test]
    fn the_uid_ends_up_with_one_entry_and_the_right_home() {
        let old = "node:x:1000:1000::/home/node:/bin/zsh\nagent:x:501:20::/home/agent:/bin/bash";
        assert!(
            account(1000).passwd(old).starts_with("node:x:1000:1000::/h:/bin/zsh\nagent:x:501")
        );
        assert!(account(1234).passwd(old).ends_with("zsh\nagent:x:1234:1234::/h:/bin/bash\n"));
        assert_eq!(account(7).passwd(""), "agent:x:7:7::/h:/bin/sh\n");
    }

    #[test]
    fn a_group_is_added_only_for_an_unknown_gid() {
        let old = "users:x:100:\nagent:x:1000:\n";
        assert_eq!(account(100).group(old), old);
        assert_eq!(account(1234).group(old), "users:x:100:\nagent:x:1234:\n");
    }
}
