//! Following the objects of one kind.

use std::{collections::HashSet, convert::Infallible, fs, path::Path, pin::pin, time::Duration};

use anyhow::Result;
use futures_util::StreamExt;
use kube::{
    Api, Client,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout_at},
};

use super::copies::{self, Copied};
use crate::{files, objects::Object};

/// Small, since one object can have a megabyte.
const PAGE_SIZE: u32 = 100;
/// How long after a copy could not be written all objects are listed again.
const RETRY: Duration = Duration::from_secs(30);

/// Keeps the node's copies current. `is_loaded` is set once they are complete and in force.
pub async fn follow<K: Copied>(client: &Client, is_loaded: &SetOnce<()>) -> Result<Infallible> {
    loop {
        list_and_watch::<K>(client, is_loaded).await?;
    }
}

/// Returns when a failed write is due to be tried again.
async fn list_and_watch<K: Copied>(client: &Client, is_loaded: &SetOnce<()>) -> Result<()> {
    let objects = Api::<Object<K>>::all(client.clone());
    let mut events =
        pin!(watcher(objects, Config::default().page_size(PAGE_SIZE)).default_backoff());
    // During a listing: the copies that it has not shown yet.
    let mut unseen = HashSet::new();
    let mut retry_at = None;
    while let Some(event) = match retry_at {
        Some(deadline) => timeout_at(deadline, events.next()).await.ok().flatten(),
        None => events.next().await,
    } {
        match event {
            Ok(Event::Init) => unseen = HashSet::from_iter(K::list()),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let Some(path) = K::path(&object) else { continue };
                unseen.remove(&path);
                if !update(&path, &object).await? {
                    retry_at.get_or_insert(Instant::now() + RETRY);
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
                if retry_at.is_none() {
                    let _ = is_loaded.set(());
                }
            }
            Err(error) => eprintln!("cannot watch {}; what is in force stays: {error}", K::PLURAL),
        }
    }
    Ok(())
}

/// False if the copy cannot be written, as on a full disk. The change may have been a revocation,
/// so the pods of such a policy are closed. To remove the ceiling would open them, so that
/// failure ends the agent, for the administrator to see.
async fn update<K: Copied>(path: &Path, object: &Object<K>) -> Result<bool> {
    match copies::update(path, object) {
        Ok(true) => reload::<K>(path).await,
        Ok(false) => {}
        Err(error) if K::IS_CEILING => return Err(error),
        Err(error) => {
            eprintln!("{error:#}; trying again in {RETRY:?}");
            remove::<K>(path).await?;
            return Ok(false);
        }
    }
    Ok(true)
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
