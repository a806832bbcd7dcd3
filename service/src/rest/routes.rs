//! What each route does.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::{Body, to_bytes},
    extract::{Path, Query, State, rejection::QueryRejection},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use uuid::Uuid;

use super::wire;
use crate::{
    error::{Error, Result},
    executions::{Execution, Executions, Request},
    history::{Filter, Record},
    http::Peer,
    owner::Owner,
};

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const QUEUED_EVENTS: usize = 16;

type Service = State<Arc<Executions>>;

pub async fn execute(
    State(executions): Service,
    Extension(owner): Extension<Owner>,
    Extension(peer): Extension<Arc<Peer>>,
    body: Body,
) -> Result<Json<Value>> {
    let execution = executions.submit(owner, peer.from, read(body).await?, None).await?;
    let (id, outcome) = (execution.id, execution.outcome().await?);
    let mut response = wire::summary(id, &outcome);
    (response["output"], response["stderr"]) = (outcome.stdout.into(), outcome.stderr.into());
    Ok(Json(response))
}

pub async fn stream(
    State(executions): Service,
    Extension(owner): Extension<Owner>,
    Extension(peer): Extension<Arc<Peer>>,
    body: Body,
) -> Result<Response> {
    let (sink, mut output) = mpsc::channel(QUEUED_EVENTS);
    let execution = match executions.submit(owner, peer.from, read(body).await?, Some(sink)).await {
        // This route's clients expect these as events.
        Err(error @ Error::Invalid(_)) => Err(error),
        other => Ok(other?),
    };
    let id = execution.as_ref().ok().map(|it| [("x-execution-id", it.id.to_string())]);
    let output = stream::poll_fn(move |context| output.poll_recv(context));
    let events = output.map(|(stream, text)| {
        // Some readers take a CR for the end of a field, and some do not.
        Event::default().event(stream.name()).data(text.replace("\r\n", "\n").replace('\r', "\n"))
    });
    let events = events.chain(stream::once(last_event(execution))).map(Ok::<_, Infallible>);
    Ok((id, Sse::new(events)).into_response())
}

async fn last_event(execution: Result<Execution>) -> Event {
    let summary = async {
        let execution = execution?;
        Result::<_>::Ok(wire::summary(execution.id, &execution.outcome().await?))
    };
    match summary.await {
        Ok(summary) => Event::default().event("done").data(summary.to_string()),
        Err(error) => Event::default().event("error").data(format!("execution failed: {error}")),
    }
}

pub async fn list(
    State(executions): Service,
    Extension(owner): Extension<Owner>,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<Vec<Record>>> {
    let filter = filter.map_err(|error| Error::Malformed(error.body_text()))?;
    executions.history.list(&owner, &filter).await.map(Json)
}

pub async fn get(
    State(executions): Service,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<Json<Record>> {
    executions.history.get(&owner, uuid(&id)?).await.map(Json)
}

pub async fn kill(
    State(executions): Service,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse> {
    executions.kill(owner, uuid(&id)?).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"status": "kill_requested", "id": id}))))
}

pub async fn health(
    State(executions): Service,
    Extension(started): Extension<Instant>,
) -> impl IntoResponse {
    let (database, can_run) = tokio::join!(executions.history.ping(), executions.can_run());
    let database = database.is_ok();
    let (code, status) = if database && can_run {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "degraded")
    };
    let uptime = wire::go_duration(Duration::from_secs(started.elapsed().as_secs()));
    (
        code,
        Json(
            json!({"status": status, "containerd": can_run, "database": database, "uptime": uptime}),
        ),
    )
}

pub async fn metrics(State(executions): Service) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        executions.metrics.text(),
    )
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], include_str!("../../data/openapi.json"))
}

async fn read(body: Body) -> Result<Request> {
    let bytes =
        timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
    let refusal = || {
        Error::Malformed(format!(
            "the body can have 1 MiB, and must arrive within {BODY_TIMEOUT:?}"
        ))
    };
    wire::request(&bytes.ok_or_else(refusal)?)
}

fn uuid(text: &str) -> Result<Uuid> {
    text.parse().map_err(|_| Error::Malformed("an execution's id is a UUID".into()))
}
