//! The service from its start to its end.

use std::{convert::Infallible, fs::File, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::{
    executions::Executions,
    grpc,
    history::History,
    http::{self, Access, Listener},
    rest,
    sessions::Sessions,
    settings::Settings,
    template::Template,
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// Serves gRPC and REST until `stop` is ready, and then ends all sandboxes but the pods of sessions.
pub async fn serve(
    template: Template,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (say, folder) = (template.say, template.folder.clone());
    let is_replica = template.pod().is_some();
    check_for_pods(&settings, is_replica)?;
    let (access, tls) =
        (Access::new(&settings, !is_replica)?, settings.tls.as_ref().map(http::tls).transpose()?);
    let lock = File::open(&folder).with_context(|| format!("cannot open {folder:?}"))?;
    ensure!(
        lock.try_lock().is_ok(),
        "another `agentboxctl serve` has {folder:?}; end it, or set XDG_STATE_HOME"
    );
    let grpc = Listener::bind(settings.grpc, "--grpc", tls.clone()).await?;
    let rest = Listener::bind(settings.rest, "--rest", tls).await?;

    let history = History::new(settings.history_url.as_deref(), &folder, is_replica)?;
    match history.prune(settings.retention).await {
        // A server may be starting too. A file will not mend itself.
        Err(error) if settings.has_database_server() => {
            say(&format!("warning: {error}; executions are refused until it can"));
        }
        other => other?,
    }
    let executions =
        Executions::new(template.clone(), settings.executions.clone(), history).await?;
    let sessions = Sessions::new(template, settings.sessions).await?;
    let grpc_router = grpc::router(sessions.clone(), access.clone()).await?;
    let rest_router = rest::router(executions.clone(), access, &settings.executions);

    say(&format!("gRPC on {}", grpc.address));
    say(&format!("REST on {}", rest.address));
    tokio::select! {
        never = grpc.serve(grpc_router) => match never {},
        never = rest.serve(rest_router) => match never {},
        never = prune(&executions.history, settings.retention, say) => match never {},
        never = executions.keep_in_step(), if is_replica => match never {},
        () = stop => {}
    }
    tokio::join!(sessions.close(), executions.close());
    Ok(())
}

fn check_for_pods(settings: &Settings, is_replica: bool) -> Result<()> {
    let Settings { sessions, executions, .. } = settings;
    if !is_replica {
        return Ok(());
    }
    ensure!(
        settings.has_database_server(),
        "with --kubernetes the replicas share their history; set history.url to postgres://…"
    );
    ensure!(
        sessions.claim.is_some() == sessions.storage.is_some(),
        "tenants' files need both --claim and --storage, the folder where that claim is mounted"
    );
    ensure!(
        executions.work_dir_roots.is_empty(),
        "a pod has none of this machine's files; remove executions.work_dir_roots"
    );
    Ok(())
}

async fn prune(history: &History, retention: Duration, say: fn(&str)) -> Infallible {
    loop {
        sleep(PRUNE_INTERVAL).await;
        if let Err(error) = history.prune(retention).await {
            say(&format!("warning: old records were not deleted: {error}"));
        }
    }
}
