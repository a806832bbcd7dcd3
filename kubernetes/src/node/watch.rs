//! Following the objects of one kind.

use std::{collections::HashSet, convert::Infallible, fs, path::Path, pin::pin};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use kube::{
    Api, Client,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use tokio::sync::SetOnce;

use super::copies::{self, Copied};
use crate::{files, objects::Object};

/// Keeps the node's copies current. `is_loaded` is set once they are complete and in force.
///
/// It fails if a copy cannot be written, and kubelet then starts the agent again.
pub async fn follow<K: Copied>(client: &Client, is_loaded: &SetOnce<()>) -> Result<Infallible> {
    let objects = Api::<Object<K>>::all(client.clone());
    let mut events = pin!(watcher(objects, Config::default()).default_backoff());
    // During a listing: the copies that it has not shown yet.
    let mut unseen = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unseen = HashSet::from_iter(K::list()),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let Some(path) = K::path(&object) else { continue };
                unseen.remove(&path);
                if copies::update(&path, &object)? {
                    reload::<K>(&path).await;
                }
            }
            Ok(Event::Delete(object)) => {
                let Some(path) = K::path(&object) else { continue };
                remove::<K>(&path).await?;
            }
            Ok(Event::InitDone) => {
                for path in unseen.drain() {
                    remove::<K>(&path).await?;
                }
                let _ = is_loaded.set(());
            }
            Err(error) => eprintln!("cannot watch {}; what is in force stays: {error}", K::PLURAL),
        }
    }
    bail!("the watch of {} ended", K::PLURAL)
}

async fn remove<K: Copied>(path: &Path) -> Result<()> {
    files::remove(path)?;
    if let Some(namespace) = path.parent().filter(|_| !K::IS_CEILING) {
        // It fails unless that was the namespace's last.
        let _ = fs::remove_dir(namespace);
    }
    reload::<K>(path).await;
    Ok(())
}

/// The daemon reports a failure as a problem of its own too.
async fn reload<K: Copied>(path: &Path) {
    if let Err(error) = K::reload(path).await {
        eprintln!("{} is not fully in force: {error}", path.display());
    }
}
