//! Sessions as tools of the Model Context Protocol.

use std::{sync::Arc, time::Duration};

use rmcp::{
    Json, ServerHandler, ServiceExt,
    handler::server::wrapper::Parameters,
    model::{Implementation, ServerCapabilities, ServerConfig},
    tool, tool_handler, tool_router,
};
use rustix::fs::FileType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{
    capture::{Capture, Captured, End, start_of},
    error::Error,
    owner::Owner,
    sessions::{Info, Live, NewSession, Sessions, shell},
    settings::Settings,
    template::Template,
};

/// All of it goes into a model's context.
const MAX_TEXT_BYTES: usize = 64 << 10;
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;
const INSTRUCTIONS: &str = "Runs commands in Linux sandboxes behind a firewall. Create a session first. \
    Files go in /workspace. A blocked host is named on the command's stderr, and retrying does not help.";

/// Serves one client on stdin and stdout until it hangs up or `stop` is ready, and then ends its sessions.
pub async fn mcp(
    template: Template,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    // It is a model that chooses the hosts.
    let sessions =
        Sessions::new(Template { allows_public: false, ..template }, settings.sessions).await?;
    let served = async {
        Tools(sessions.clone()).serve(rmcp::transport::stdio()).await?.waiting().await?;
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = served => outcome,
        () = stop => Ok(()),
    };
    sessions.close().await;
    outcome
}

#[derive(Clone)]
struct Tools(Arc<Sessions>);

/// A failure is text for the model.
type Answer<T> = Result<T, String>;

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Made up if not given. If it is in use, that session is returned.
    session_id: Option<String>,
    /// Keeps /workspace for later sessions of this tenant.
    tenant_id: Option<String>,
    /// Some of the default hosts, or ["localhost"] for no network.
    allowed_hosts: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Target {
    session_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Exec {
    session_id: String,
    /// A line for /bin/sh.
    command: String,
    /// By default /workspace.
    workdir: Option<String>,
    /// In seconds; by default 30.
    timeout: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct File {
    session_id: String,
    /// A relative one starts at /workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    #[serde(flatten)]
    file: File,
    content: String,
    /// Add to the end of the file.
    append: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    session_id: String,
    tenant_id: Option<String>,
    allowed_hosts: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct SessionList {
    sessions: Vec<Session>,
}

#[derive(Serialize, JsonSchema)]
struct Ran {
    /// 128 plus the signal that killed it, or -1 if the service ended it.
    exit_code: i32,
    stdout: String,
    stderr: String,
    timed_out: bool,
}

#[tool_router]
impl Tools {
    /// Starts a sandbox, which lasts until it is destroyed or has long been idle.
    #[tool]
    async fn create_session(&self, Parameters(it): Parameters<Create>) -> Answer<Json<Session>> {
        let new = NewSession {
            id: it.session_id.unwrap_or_default(),
            tenant: it.tenant_id.unwrap_or_default(),
            hosts: it.allowed_hosts.unwrap_or_default(),
        };
        Ok(Json(describe(self.0.create(&Owner::default(), new).await?.info())))
    }

    /// Lists the running sessions.
    #[tool(annotations(read_only_hint = true))]
    async fn list_sessions(&self) -> Answer<Json<SessionList>> {
        let sessions = self.0.list(&Owner::default()).await?;
        Ok(Json(SessionList { sessions: sessions.into_iter().map(describe).collect() }))
    }

    /// Ends a session. Its files go with it, unless it has a tenant.
    #[tool]
    async fn destroy_session(&self, Parameters(it): Parameters<Target>) -> Answer<String> {
        self.0.destroy(&Owner::default(), &it.session_id).await?;
        Ok("destroyed".into())
    }

    /// Runs a shell command in a session. Files last between calls, and the shell's state does not.
    #[tool]
    async fn exec(
        &self,
        Parameters(it): Parameters<Exec>,
        cancel: CancellationToken,
    ) -> Answer<Json<Ran>> {
        let command = shell(&it.command, &it.workdir.unwrap_or_default());
        let running = self.session(&it.session_id).await?.start(command, None).await?.0;
        let limit = Duration::from_secs(
            it.timeout.filter(|&it| it > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS).into(),
        );
        let capture = Capture::new([MAX_TEXT_BYTES; 2], None);
        let Captured { stdout, stderr, end } =
            capture.run_until(running, limit, cancel.cancelled()).await?;
        let exit_code = if let End::Exited(exit) = end { exit.status.into() } else { -1 };
        Ok(Json(Ran { exit_code, stdout, stderr, timed_out: matches!(end, End::TimedOut) }))
    }

    /// Reads a text file of up to 64 KiB. For part of a larger one, use exec.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(it): Parameters<File>) -> Answer<String> {
        Ok(self.session(&it.session_id).await?.read_text(&it.path, MAX_TEXT_BYTES as u64).await?)
    }

    /// Writes a text file, and makes the folders above it.
    #[tool]
    async fn write_file(&self, Parameters(it): Parameters<Write>) -> Answer<String> {
        let session = self.session(&it.file.session_id).await?;
        session.write_text(&it.file.path, &it.content, it.append.unwrap_or(false)).await?;
        Ok(format!("wrote {} bytes", it.content.len()))
    }

    /// Lists a folder, a name to a line. Those of folders end in a slash.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(it): Parameters<File>) -> Answer<String> {
        let entries = self.session(&it.session_id).await?.list(&it.path).await?;
        let lines = String::from_iter(entries.iter().map(|it| {
            let slash = if FileType::from_raw_mode(it.mode).is_dir() { "/" } else { "" };
            format!("{}{slash}\n", it.name.to_string_lossy())
        }));
        let notice = if lines.len() > MAX_TEXT_BYTES { "\n[listing truncated]" } else { "" };
        Ok(format!("{}{notice}", start_of(&lines, MAX_TEXT_BYTES)))
    }
}

impl Tools {
    async fn session(&self, id: &str) -> Result<Arc<Live>, Error> {
        self.0.get(&Owner::default(), id).await
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

fn describe(Info { id, tenant, access, .. }: Info) -> Session {
    Session { session_id: id, tenant_id: tenant, allowed_hosts: access.hosts }
}
