//! The calls that fetch and make images.

use std::pin::pin;

use agentbox_engine::{Error, Limit, found};
use anyhow::{Context, Result, ensure};
use bollard::{
    body_full,
    models::ContainerConfig,
    query_parameters::{
        AttachContainerOptions, CommitContainerOptions, CreateImageOptions,
        DownloadFromContainerOptions, UploadToContainerOptions,
    },
};
use futures_util::TryStreamExt;

use super::client::Engine;

const MAX_DOWNLOAD_BYTES: usize = 16 << 20;

/// An image that an engine has. The functions of [`image`](crate::image) give one.
#[derive(Clone, Debug)]
pub struct Image {
    /// The engine's id for it.
    pub id: String,
    /// Its entrypoint, then its command.
    pub command: Vec<String>,
    /// As `NAME=VALUE`.
    pub(crate) environment: Vec<String>,
    /// Whether it is one of ours, with the user `agent`.
    pub(crate) is_built: bool,
}

impl Image {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

impl Engine {
    pub(crate) async fn image(&self, name: &str) -> Result<Option<Image>> {
        let image = found(self.client.call(Limit::Query, |it| it.inspect_image(name)).await);
        let image = image.with_context(|| format!("cannot look up the image {name:?}"))?;
        Ok(image.map(|image| {
            let config = image.config.unwrap_or_default();
            Image {
                id: image.id.unwrap_or_else(|| name.into()),
                command: config.entrypoint.into_iter().chain(config.cmd).flatten().collect(),
                environment: config.env.unwrap_or_default(),
                is_built: false,
            }
        }))
    }

    pub(crate) async fn pull(&self, name: &str) -> Result<Image> {
        let advice = || {
            format!("cannot pull {name:?}; check the name, or log in and `docker pull` it first")
        };
        let options = CreateImageOptions { from_image: Some(tagged(name)), ..Default::default() };
        match self.create_image(options, None).await {
            Err(Error::Api(error)) => Err(error).with_context(advice)?,
            other => other.with_context(|| format!("cannot pull {name:?}"))?,
        }
        self.image(name).await?.with_context(advice)
    }

    /// Makes an image from a tar archive of its files.
    pub(crate) async fn import(&self, name: &str, archive: Vec<u8>) -> Result<()> {
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.into()),
            ..Default::default()
        };
        let imported = self.create_image(options, Some(archive)).await;
        imported.with_context(|| format!("cannot import the image {name:?}"))
    }

    async fn create_image(
        &self,
        options: CreateImageOptions,
        archive: Option<Vec<u8>>,
    ) -> Result<(), Error> {
        let body = archive.map(|archive| body_full(archive.into()));
        let created = self.client.call(Limit::WhileAlive, |it| {
            it.create_image(Some(options), body, None).try_for_each(async |_| Ok(()))
        });
        created.await
    }

    /// Starts a container, hands its output to `show` as it comes, and returns its exit status.
    pub(crate) async fn run_attached(
        &self,
        container: &str,
        show: impl Fn(&[u8]) + Sync,
    ) -> Result<i64> {
        let options = AttachContainerOptions {
            stream: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached =
            self.client.call(Limit::Query, |it| it.attach_container(container, Some(options)));
        let attached = attached.await.context("cannot attach to the container")?;
        self.start(container).await?;
        let output = attached.output.map_ok(|piece| show(piece.as_ref()));
        self.client.call(Limit::WhileAlive, |_| output.try_collect::<()>()).await?;
        self.wait(container).await
    }

    /// A tar archive of a path in a container, if it exists.
    pub(crate) async fn download(&self, container: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let archive = self.client.call(Limit::Change, async |it| {
            let mut pieces = pin!(it.download_from_container(container, Some(options)));
            let mut archive = Vec::new();
            while archive.len() <= MAX_DOWNLOAD_BYTES
                && let Some(piece) = pieces.try_next().await?
            {
                archive.extend_from_slice(&piece);
            }
            Ok(archive)
        });
        let Some(archive) = found(archive.await)? else { return Ok(None) };
        ensure!(archive.len() <= MAX_DOWNLOAD_BYTES, "the image's {path} is too large");
        Ok(Some(archive))
    }

    /// Unpacks a tar archive over a container's files.
    pub(crate) async fn upload(&self, container: &str, archive: Vec<u8>) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = body_full(archive.into());
        let uploaded = self
            .client
            .call(Limit::Change, |it| it.upload_to_container(container, Some(options), body));
        Ok(uploaded.await?)
    }

    /// Saves a container that is not running as an image.
    pub(crate) async fn commit(&self, container: &str, tag: &str) -> Result<()> {
        let (repository, tag) = tag.split_once(':').unzip();
        let options = CommitContainerOptions {
            container: Some(container.into()),
            repo: repository.map(Into::into),
            tag: tag.map(Into::into),
            pause: false,
            ..Default::default()
        };
        let committed = self
            .client
            .call(Limit::WhileAlive, |it| it.commit_container(options, ContainerConfig::default()));
        committed.await?;
        Ok(())
    }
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
