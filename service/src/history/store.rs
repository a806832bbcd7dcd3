//! Stores and finds records.

use std::{
    net::SocketAddr,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::{AnyPool, Row, any::AnyRow, query};
use tokio::{sync::OnceCell, time::timeout};
use uuid::Uuid;

use super::{
    database,
    record::{Outcome, Record},
};
use crate::{
    capture::start_of,
    error::{Error, Result},
    owner::Owner,
};

const MAX_TEXT_BYTES: usize = 65_535;
const MAX_LISTED: usize = 100;
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const ABANDON: &str = "UPDATE agentbox_executions SET status = 'error', completed_at = $1, \
    stderr = 'the service ended during this execution' WHERE status = 'running' AND";

pub struct History {
    pool: AnyPool,
    instance: String,
    is_replica: bool,
    is_prepared: OnceCell<()>,
    last_write_failed: AtomicBool,
}

pub struct NewRecord {
    pub id: Uuid,
    pub owner: Owner,
    pub language: String,
    pub code_hash: String,
    pub caller: SocketAddr,
}

/// An empty field selects all.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    language: String,
    status: String,
}

impl History {
    /// `folder` is the service's own, which no other on this machine has at the same time.
    pub fn new(url: Option<&str>, folder: &Path, is_replica: bool) -> Result<Self> {
        let usual = format!("sqlite:{}", folder.join("history.db").display());
        let pool = database::pool(url.unwrap_or(&usual)).map_err(failed)?;
        let instance = format!(
            "{}:{}",
            rustix::system::uname().nodename().to_string_lossy(),
            folder.display()
        );
        Ok(Self {
            pool,
            instance,
            is_replica,
            is_prepared: OnceCell::new(),
            last_write_failed: false.into(),
        })
    }

    /// A database that is full or read-only still answers, so after a failed write this writes too.
    pub async fn ping(&self) -> Result<()> {
        if !self.last_write_failed.load(Relaxed) {
            return self.run(query("SELECT 1").execute(&self.pool)).await.map(drop);
        }
        // No key has this name, so nobody sees the row, and it is the next to be pruned.
        let probe = query(
            "INSERT INTO agentbox_executions (id, owner, instance, language, code_hash, request_ip, created_at, status) \
             VALUES ('probe', '/', '', '', '', '', 0, 'error') \
             ON CONFLICT (id) DO UPDATE SET created_at = agentbox_executions.created_at + 1",
        );
        self.write(probe.execute(&self.pool)).await
    }

    pub async fn begin(&self, new: &NewRecord) -> Result<()> {
        let now = Timestamp::now().as_microsecond();
        let insert = query(
            "INSERT INTO agentbox_executions (id, owner, instance, language, code_hash, request_ip, created_at, \
             seen_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(new.id.to_string())
        .bind(column(&new.owner))
        .bind(&self.instance)
        .bind(&new.language)
        .bind(&new.code_hash)
        .bind(new.caller.to_string())
        .bind(now)
        .bind(if self.is_replica { now } else { 0 });
        self.write(insert.execute(&self.pool)).await
    }

    pub async fn complete(&self, id: Uuid, outcome: &Outcome, ended: Timestamp) -> Result<()> {
        let update = query(
            "UPDATE agentbox_executions SET completed_at = $1, status = $2, exit_code = $3, duration_ms = $4, \
             cpu_time_ms = $5, memory_peak_mb = $6, security_events = $7, events = $8, output = $9, \
             stderr = $10 WHERE id = $11",
        )
        .bind(ended.as_microsecond())
        .bind(outcome.status.name())
        .bind(i64::from(outcome.exit_code))
        .bind(outcome.duration.as_millis() as i64)
        .bind(outcome.cpu_time_ms() as i64)
        .bind(outcome.memory_peak_mb() as i64)
        .bind(outcome.events.len() as i64)
        .bind(serde_json::to_string(&outcome.events).unwrap_or_default())
        .bind(text(&outcome.stdout))
        .bind(text(&outcome.stderr))
        .bind(id.to_string());
        self.write(update.execute(&self.pool)).await
    }

    pub async fn get(&self, owner: &Owner, id: Uuid) -> Result<Record> {
        let select = query("SELECT * FROM agentbox_executions WHERE id = $1 AND owner = $2");
        let row = self
            .run(select.bind(id.to_string()).bind(column(owner)).fetch_optional(&self.pool))
            .await?;
        Record::read(&row.ok_or(Error::NotFound("there is no such execution"))?).map_err(failed)
    }

    /// The newest first.
    pub async fn list(&self, owner: &Owner, filter: &Filter) -> Result<Vec<Record>> {
        let sql = format!(
            "SELECT {} FROM agentbox_executions WHERE owner = $1 AND $2 IN ('', language) AND $3 IN ('', status) \
             ORDER BY created_at DESC LIMIT {MAX_LISTED}",
            Record::BRIEF
        );
        let select =
            query(&sql).bind(column(owner)).bind(text(&filter.language)).bind(text(&filter.status));
        let rows = self.run(select.fetch_all(&self.pool)).await?;
        rows.iter().map(Record::read).collect::<Result<_, _>>().map_err(failed)
    }

    /// Leaves word for the replica that runs it.
    pub async fn ask_to_kill(&self, owner: &Owner, id: Uuid) -> Result<()> {
        let update = query(
            "UPDATE agentbox_executions SET is_unwanted = 1 WHERE id = $1 AND owner = $2 AND status = 'running'",
        );
        self.write(update.bind(id.to_string()).bind(column(owner)).execute(&self.pool)).await
    }

    /// Says that this replica is alive, and returns those of its executions that are to be killed.
    pub async fn report(&self) -> Result<Vec<Uuid>> {
        let update = query(
            "UPDATE agentbox_executions SET seen_at = $1 WHERE status = 'running' AND instance = $2 \
             RETURNING id, is_unwanted",
        );
        let update = update.bind(Timestamp::now().as_microsecond()).bind(&self.instance);
        let rows = self.run(update.fetch_all(&self.pool)).await?;
        let unwanted =
            rows.iter().filter(|row| row.try_get("is_unwanted").is_ok_and(|it: i64| it != 0));
        Ok(unwanted.filter_map(id).collect())
    }

    /// Ends the records of replicas that have been silent for this long, and returns their ids.
    pub async fn end_orphans(&self, silence: Duration) -> Result<Vec<Uuid>> {
        let sql = format!("{ABANDON} seen_at BETWEEN 1 AND $2 RETURNING id");
        let now = Timestamp::now().as_microsecond();
        let update = query(&sql).bind(now).bind(now - silence.as_micros() as i64);
        Ok(self.run(update.fetch_all(&self.pool)).await?.iter().filter_map(id).collect())
    }

    /// Deletes the records that are older than that, unless they are running.
    pub async fn prune(&self, retention: Duration) -> Result<()> {
        let oldest = Timestamp::now().as_microsecond() - retention.as_micros() as i64;
        let delete =
            query("DELETE FROM agentbox_executions WHERE created_at < $1 AND status <> 'running'");
        self.run(delete.bind(oldest).execute(&self.pool)).await.map(drop)
    }

    async fn write<T>(&self, query: impl Future<Output = sqlx::Result<T>>) -> Result<()> {
        let written = self.run(query).await.map(drop);
        self.last_write_failed.store(written.is_err(), Relaxed);
        written
    }

    async fn run<T>(&self, query: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let work = async {
            self.is_prepared.get_or_try_init(|| self.prepare()).await?;
            query.await
        };
        let answer = timeout(QUERY_TIMEOUT, work).await;
        answer.map_err(|_| Error::Database("it does not answer".into()))?.map_err(failed)
    }

    /// This comes before our first record, so those that are running are from a service that died.
    async fn prepare(&self) -> sqlx::Result<()> {
        database::migrate(&self.pool).await?;
        query(&format!("{ABANDON} instance = $2"))
            .bind(Timestamp::now().as_microsecond())
            .bind(&self.instance)
            .execute(&self.pool)
            .await
            .map(drop)
    }
}

fn id(row: &AnyRow) -> Option<Uuid> {
    row.try_get::<String, _>("id").ok()?.parse().ok()
}

fn column(owner: &Owner) -> &str {
    owner.key().unwrap_or_default()
}

/// PostgreSQL stores no NUL.
fn text(text: &str) -> String {
    start_of(&start_of(text, MAX_TEXT_BYTES).replace('\0', "\u{fffd}"), MAX_TEXT_BYTES).into()
}

fn failed(error: sqlx::Error) -> Error {
    Error::Database(match error {
        sqlx::Error::PoolTimedOut => "it takes no connection".into(),
        other => other.to_string(),
    })
}
