//! The connection to the database, and its schema.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use sqlx::{
    AnyPool,
    any::AnyPoolOptions,
    error::BoxDynError,
    migrate::{Migration, MigrationSource, MigrationType, Migrator},
};

/// In the order of their versions. One that has been released never changes.
const MIGRATIONS: [(&str, &str); 2] = [
    ("executions", include_str!("../../migrations/1_executions.sql")),
    ("replicas", include_str!("../../migrations/2_replicas.sql")),
];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// It connects on first use, and again after a failure.
pub fn pool(url: &str) -> sqlx::Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let options = AnyPoolOptions::new().acquire_timeout(CONNECT_TIMEOUT);
    let Some(path) = url.strip_prefix("sqlite:") else { return options.connect_lazy(url) };
    let file = url::Url::from_file_path(path)
        .map_err(|()| sqlx::Error::Configuration("the path is not absolute".into()))?;
    // SQLite has one writer at a time anyway. With these settings a commit survives a crash of the
    // service, and does not wait for the disk.
    let options = options.max_connections(1).after_connect(|connection, _| {
        let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";
        sqlx::Executor::execute(connection, settings).map(|done| done.map(drop)).boxed()
    });
    options.connect_lazy(&format!("sqlite://{}?mode=rwc", file.path()))
}

pub async fn migrate(pool: &AnyPool) -> sqlx::Result<()> {
    let mut connection = pool.acquire().await?;
    Ok(Migrator::new(Embedded).await?.run_direct(&mut *connection).await?)
}

#[derive(Debug)]
struct Embedded;

impl MigrationSource<'static> for Embedded {
    fn resolve(self) -> BoxFuture<'static, Result<Vec<Migration>, BoxDynError>> {
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into(), false)
        });
        std::future::ready(Ok(migrations.collect())).boxed()
    }
}
