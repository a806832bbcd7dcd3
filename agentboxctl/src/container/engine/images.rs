//! The calls that fetch and make images.

use std::{
    io::{self, Write},
    pin::pin,
};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    body_full,
    errors::Error,
    models::ContainerConfig,
    query_parameters::{
        BuildImageOptions, CommitContainerOptions, CreateImageOptions,
        DownloadFromContainerOptions, UploadToContainerOptions,
    },
};
use futures_util::TryStreamExt;

use super::{Engine, found};
use crate::terminal::say;

const MAX_DOWNLOAD_BYTES: usize = 16 << 20;

/// An image that the engine has.
pub struct Image {
    pub id: String,
    /// Its entrypoint, then its command.
    pub command: Vec<String>,
    /// As `NAME=VALUE`.
    pub environment: Vec<String>,
}

impl Engine {
    pub async fn image(&self, name: &str) -> Result<Option<Image>> {
        let image = found(self.docker.inspect_image(name).await);
        let image = image.with_context(|| format!("cannot look up the image {name:?}"))?;
        Ok(image.map(|image| {
            let config = image.config.unwrap_or_default();
            Image {
                id: image.id.unwrap_or_else(|| name.into()),
                command: config.entrypoint.into_iter().chain(config.cmd).flatten().collect(),
                environment: config.env.unwrap_or_default(),
            }
        }))
    }

    /// Pulls the image only if it is missing.
    pub async fn pulled(&self, name: &str) -> Result<Image> {
        if let Some(image) = self.image(name).await? {
            return Ok(image);
        }
        say(format!("pulling the image {name}"));
        let advice = || {
            format!("cannot pull {name:?}; check the name, or log in and `docker pull` it first")
        };
        let options = CreateImageOptions { from_image: Some(tagged(name)), ..Default::default() };
        let progress = self.docker.create_image(Some(options), None, None);
        progress.try_for_each(async |_| Ok(())).await.with_context(advice)?;
        self.image(name).await?.with_context(advice)
    }

    /// Builds from a tar archive with a Dockerfile, and shows the progress on stderr.
    pub async fn build(&self, tag: &str, context: Vec<u8>) -> Result<()> {
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(tag.into()),
            // The tag is the cache. The engine's own would undo `image_scope` and `--rebuild`.
            nocache: true,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let mut steps =
            pin!(self.docker.build_image(options, None, Some(body_full(context.into()))));
        loop {
            match steps.try_next().await {
                Ok(Some(step)) => show(&step.stream.unwrap_or_default()),
                Ok(None) => return Ok(()),
                Err(Error::DockerStreamError { error }) => bail!("{}", error.trim_end()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// A tar archive of a path in a container, if it exists.
    pub async fn download(&self, container: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let mut pieces = pin!(self.docker.download_from_container(container, Some(options)));
        let mut archive = Vec::new();
        loop {
            match found(pieces.try_next().await)? {
                Some(Some(piece)) => archive.extend_from_slice(&piece),
                Some(None) => return Ok(Some(archive)),
                None => return Ok(None),
            }
            ensure!(archive.len() <= MAX_DOWNLOAD_BYTES, "the image's {path} is too large");
        }
    }

    /// Unpacks a tar archive over a container's files, and saves the result as an image.
    pub async fn commit_with(&self, container: &str, archive: Vec<u8>, tag: &str) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        self.docker
            .upload_to_container(container, Some(options), body_full(archive.into()))
            .await?;
        let (repository, tag) = tag.split_once(':').unzip();
        let options = CommitContainerOptions {
            container: Some(container.into()),
            repo: repository.map(Into::into),
            tag: tag.map(Into::into),
            pause: false,
            ..Default::default()
        };
        self.docker.commit_container(options, ContainerConfig::default()).await?;
        Ok(())
    }
}

/// The engine paints a script's stderr red, whether or not ours is a terminal.
fn show(progress: &str) {
    let mut text = progress.replace("\x1b[91m", "").replace("\x1b[0m", "");
    text.retain(|c| !c.is_control() || matches!(c, '\n' | '\r' | '\t'));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Without a tag or digest the engine would pull every tag.
fn tagged(image: &str) -> String {
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    if has_tag { image.into() } else { format!("{image}:latest") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_taken_for_a_tag() {
        assert_eq!(tagged("registry.test:5000/app"), "registry.test:5000/app:latest");
        assert_eq!(tagged("app:1"), "app:1");
        assert_eq!(tagged("app@sha256:00"), "app@sha256:00");
    }
}
