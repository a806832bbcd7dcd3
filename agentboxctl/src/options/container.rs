//! The options of a container.

use std::{net::IpAddr, path::PathBuf};

use agentbox_sandbox::{Container, Engine, Image, PortMapping};
use anyhow::{Result, ensure};

use crate::terminal::say;

#[derive(Clone, Default, clap::Args)]
pub struct ContainerOptions {
    /// Run in a container made from this image
    #[arg(long)]
    pub image: Option<String>,
    /// Run the container under gVisor (runsc), or on the host's kernel [default: runc]
    #[arg(long, value_enum)]
    pub runtime: Option<Runtime>,
    /// Under gVisor, make the command root, so that it can install packages
    #[arg(long = "user", value_name = "root", value_parser = root)]
    pub as_root: Option<bool>,
    /// Join one of the engine's networks, and resolve names as its containers do
    #[arg(long, value_name = "NAME", value_parser = network)]
    pub network: Option<String>,
    /// Add a line to the container's /etc/hosts
    #[arg(long, value_name = "NAME:ADDR", value_parser = host_entry)]
    pub add_host: Vec<(String, IpAddr)>,
    /// Let the host reach a TCP port of the container, on the host's loopback
    #[arg(short, long, value_name = "[HOST_PORT:]PORT")]
    pub publish: Vec<PortMapping>,
    /// Put a label on the container
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Build the image again, even if nothing has changed
    #[arg(long)]
    pub rebuild: bool,
    /// Runs as root on top of `image`, or without one on top of the default image.
    #[arg(skip)]
    pub build_script: Option<String>,
    #[arg(skip)]
    pub image_scope: Option<ImageScope>,
    /// Where the workspace is inside; `/workspace` if not given.
    #[arg(skip)]
    pub mount_point: Option<PathBuf>,
    /// Leave the ended container in the engine; false if not given.
    #[arg(skip)]
    pub keep: Option<bool>,
    /// False if not given.
    #[arg(skip)]
    pub readonly_root: Option<bool>,
    /// True if not given.
    #[arg(skip)]
    pub no_new_privileges: Option<bool>,
}

impl ContainerOptions {
    /// These flags, over the settings of the files.
    pub fn over(&self, files: &Self) -> Self {
        let mut publish = files.publish.clone();
        publish.retain(|port| self.publish.iter().all(|flag| flag.inside != port.inside));
        Self {
            image: self.image.clone().or(files.image.clone()),
            runtime: self.runtime.or(files.runtime),
            as_root: self.as_root.or(files.as_root),
            network: self.network.clone(),
            add_host: self.add_host.clone(),
            publish: [publish, self.publish.clone()].concat(),
            label: self.label.clone(),
            rebuild: self.rebuild,
            ..files.clone()
        }
    }

    pub fn container(&self, engine: Engine, image: Image) -> Container {
        let default = Container::new(engine, image);
        Container {
            mount_point: self.mount_point.clone().unwrap_or(default.mount_point),
            network: self.network.clone(),
            hosts: self.add_host.clone(),
            labels: self.label.clone(),
            keep: self.keep.unwrap_or(default.keep),
            readonly_root: self.readonly_root.unwrap_or(default.readonly_root),
            no_new_privileges: self.no_new_privileges.unwrap_or(default.no_new_privileges),
            as_root: self.as_root.unwrap_or(default.as_root),
            ..default
        }
    }

    /// For a native run: refuses the flags that would be ignored.
    pub fn check_native(&self) -> Result<()> {
        let flags = [
            ("--runtime", self.runtime.is_some()),
            ("--user", self.as_root.is_some()),
            ("--network", self.network.is_some()),
            ("--add-host", !self.add_host.is_empty()),
            ("--label", !self.label.is_empty()),
            ("--rebuild", self.rebuild),
        ];
        for (flag, given) in flags {
            ensure!(!given, "{flag} is for containers; leave it out, or add --image");
        }
        for &mapping in &self.publish {
            say(explain_native_port(mapping)?);
        }
        Ok(())
    }
}

/// Whose kernel a container's programs run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    /// The host's, through the engine's default runtime
    Runc,
    /// gVisor's
    Runsc,
}

/// Who shares a built image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImageScope {
    #[default]
    Workspace,
    Shared,
}

/// What to tell someone who asks to publish a port of a native sandbox.
pub fn explain_native_port(PortMapping { host, inside }: PortMapping) -> Result<String> {
    let fact =
        format!("a native sandbox needs no publishing: its port {inside} is at localhost:{inside}");
    ensure!(host == inside || host == 0, "{fact}, and cannot be moved to {host}");
    Ok(fact)
}

fn root(user: &str) -> Result<bool, &'static str> {
    (user == "root").then_some(true).ok_or("the command runs as you, or with `--user root` as root")
}

fn network(name: &str) -> Result<String, &'static str> {
    Container::check_network(name).map(|()| name.into())
}

fn host_entry(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parts = text.split_once(':').filter(|(name, _)| !name.is_empty());
    let entry = parts.and_then(|(name, address)| Some((name.into(), address.parse().ok()?)));
    entry.ok_or("write a name and an address, as in db.example.com:192.0.2.1")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').unwrap_or((text, "")) {
        ("", _) => Err("the key is missing; write KEY=VALUE"),
        (key, value) => Container::check_label(key).map(|()| (key.into(), value.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_entry_needs_an_address_of_either_family() {
        assert!(host_entry("db:192.0.2.1").is_ok() && host_entry("db:2001:db8::1").is_ok());
        assert!(host_entry("db").is_err() && host_entry("db:other").is_err());
    }
}
