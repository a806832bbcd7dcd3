//! `sandbox.v1.SandboxService`, whose clients expect most failures in the fields of a response.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use agentbox_sandbox::{Command, Error as SandboxError};
use tonic::{Request, Response, Status, codegen::BoxStream};

use super::{
    call::{self, Answer, Sender},
    proto::sandbox::{sandbox_service_server::SandboxService, *},
};
use crate::{
    capture::{Capture, Captured, Decoder, End, MAX_OUTPUT},
    command::{Chunk, Exit, Stream},
    error::{Error, Result},
    sessions::{Info, Live, NewSession, Sessions, shell},
};

/// Of stdout and of stderr. A client takes messages of 4 MiB.
const KEPT_BYTES: [usize; 2] = [3 << 20, 512 << 10];
const MAX_FILE_BYTES: u64 = 3 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PIP_TIMEOUT: Duration = Duration::from_secs(120);
/// The exit code of a command that did not start, or did not end by itself.
const FAILED: i32 = -1;

pub struct Sandboxes(pub Arc<Sessions>);

#[tonic::async_trait]
impl SandboxService for Sandboxes {
    async fn create_session(
        &self,
        request: Request<CreateSessionRequest>,
    ) -> Answer<CreateSessionResponse> {
        let (owner, CreateSessionRequest { session_id, tenant_id, allowed_hosts: hosts }) =
            call::open(request)?;
        let new = NewSession {
            id: session_id.unwrap_or_default(),
            tenant: tenant_id.unwrap_or_default(),
            hosts,
        };
        let session = self.0.create(&owner, new).await.map_err(|error| match error {
            Error::Sandbox(error) => Status::unavailable(error.to_string()),
            other => other.into(),
        })?;
        Ok(Response::new(CreateSessionResponse {
            session: Some(describe(self.0.describe(session).await?)),
        }))
    }

    async fn destroy_session(
        &self,
        request: Request<DestroySessionRequest>,
    ) -> Answer<DestroySessionResponse> {
        let (owner, request) = call::open(request)?;
        Ok(Response::new(DestroySessionResponse {
            success: self.0.destroy(&owner, &request.session_id).await.is_ok(),
        }))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Answer<GetSessionResponse> {
        let (owner, request) = call::open(request)?;
        let session = self.0.get(&owner, &request.session_id).await?;
        Ok(Response::new(GetSessionResponse {
            session: Some(describe(self.0.describe(session).await?)),
        }))
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Answer<ListSessionsResponse> {
        let sessions =
            self.0.list(&call::open(request)?.0).await?.into_iter().map(describe).collect();
        Ok(Response::new(ListSessionsResponse { sessions }))
    }

    async fn exec(&self, request: Request<ExecRequest>) -> Answer<ExecResponse> {
        let (owner, ExecRequest { session_id, command, timeout, workdir }) = call::open(request)?;
        let seconds = u64::try_from(timeout).ok().filter(|&it| it > 0);
        let ran = async {
            let session = self.0.get(&owner, &session_id).await?;
            if command.is_empty() {
                return Ok(ExecResponse { exit_code: FAILED, ..ExecResponse::default() });
            }
            run(
                &session,
                shell(&command, &workdir),
                seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs),
            )
            .await
        };
        Ok(Response::new(ran.await.unwrap_or_else(not_run)))
    }

    async fn pip_install(&self, request: Request<PipInstallRequest>) -> Answer<ExecResponse> {
        let (owner, PipInstallRequest { session_id, packages }) = call::open(request)?;
        let ran = async {
            let session = self.0.get(&owner, &session_id).await?;
            run(&session, self.0.pip_install(&session, &packages)?, PIP_TIMEOUT).await
        };
        Ok(Response::new(ran.await.unwrap_or_else(not_run)))
    }

    type ExecStreamStream = BoxStream<ExecStreamResponse>;

    async fn exec_stream(
        &self,
        request: Request<ExecStreamRequest>,
    ) -> Answer<Self::ExecStreamStream> {
        let (owner, request) = call::open(request)?;
        let session = self.0.get(&owner, &request.session_id).await;
        Ok(call::stream(|sender| async move {
            if let Err(error) = async { stream_output(&session?, &request, &sender).await }.await {
                sender.send(chunk("error", error.to_string())).await;
            }
            Ok(())
        }))
    }

    async fn write_file(&self, request: Request<WriteFileRequest>) -> Answer<WriteFileResponse> {
        let (owner, WriteFileRequest { session_id, path, content, mode }) = call::open(request)?;
        let appends = !["", "w"].contains(&&*mode);
        let written = async {
            self.0.get(&owner, &session_id).await?.write_text(&path, &content, appends).await
        };
        let error = written.await.err().map(explain);
        Ok(Response::new(WriteFileResponse { success: error.is_none(), error }))
    }

    async fn read_file(&self, request: Request<ReadFileRequest>) -> Answer<ReadFileResponse> {
        let (owner, ReadFileRequest { session_id, path }) = call::open(request)?;
        let read =
            async { self.0.get(&owner, &session_id).await?.read_text(&path, MAX_FILE_BYTES).await };
        Ok(Response::new(match read.await {
            Ok(content) => ReadFileResponse { success: true, content: Some(content), error: None },
            Err(error) => {
                ReadFileResponse { success: false, content: None, error: Some(explain(error)) }
            }
        }))
    }
}

fn describe(Info { id, sandbox, tenant, created, last_used, access }: Info) -> SessionInfo {
    SessionInfo {
        session_id: id,
        container_id: sandbox,
        created_at: created.as_duration().as_secs_f64(),
        last_activity: last_used.as_duration().as_secs_f64(),
        status: "running".into(),
        tenant_id: tenant,
        allowed_hosts: access.hosts,
    }
}

async fn run(session: &Arc<Live>, command: Command, limit: Duration) -> Result<ExecResponse> {
    let running = session.start(command, None).await?.0;
    let Captured { stdout, mut stderr, end } =
        Capture::new(KEPT_BYTES, None).run(running, limit).await?;
    let mut fail = |why: &str| {
        stderr += if stderr.is_empty() || stderr.ends_with('\n') { "" } else { "\n" };
        stderr += why;
        FAILED
    };
    let exit_code = match end {
        End::Exited(exit) => exit_code(exit),
        End::TimedOut | End::Cancelled => fail("Command timed out"),
        End::TooMuchOutput => {
            fail(&format!("Command killed after {} MiB of output", MAX_OUTPUT >> 20))
        }
    };
    Ok(ExecResponse { exit_code, stdout, stderr, timed_out: matches!(end, End::TimedOut) })
}

fn not_run(error: Error) -> ExecResponse {
    ExecResponse { exit_code: FAILED, stderr: error.to_string(), ..ExecResponse::default() }
}

async fn stream_output(
    session: &Arc<Live>,
    request: &ExecStreamRequest,
    sender: &Sender<ExecStreamResponse>,
) -> Result<()> {
    if request.command.is_empty() {
        return Ok(());
    }
    let mut running = session.start(shell(&request.command, &request.workdir), None).await?.0;
    let mut decoders = [Decoder::new(), Decoder::new()];
    loop {
        let (pieces, exit) = match running.next().await? {
            Chunk::Output(stream, bytes) => (vec![(stream, bytes)], None),
            Chunk::Exit(exit) => {
                (vec![(Stream::Stdout, Vec::new()), (Stream::Stderr, Vec::new())], Some(exit))
            }
        };
        for (stream, bytes) in pieces {
            let text = decoders[stream as usize].decode(&bytes);
            if !text.is_empty() {
                sender.send(chunk(stream.name(), text)).await;
            }
        }
        if let Some(exit) = exit {
            sender
                .send(ExecStreamResponse {
                    exit_code: Some(exit_code(exit)),
                    ..chunk("exit", String::new())
                })
                .await;
            return Ok(());
        }
    }
}

fn chunk(kind: &str, data: String) -> ExecStreamResponse {
    ExecStreamResponse { r#type: kind.into(), data, exit_code: None }
}

fn exit_code(exit: Exit) -> i32 {
    exit.signal.map_or(exit.status.into(), |signal| -signal)
}

/// In the words that these clients know.
fn explain(error: Error) -> String {
    match &error {
        Error::Sandbox(SandboxError::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
            "File not found".into()
        }
        Error::Sandbox(SandboxError::File { cause, .. })
            if cause.kind() == ErrorKind::CrossesDevices =>
        {
            "Path not allowed".into()
        }
        Error::Sandbox(SandboxError::TooLarge(limit)) => {
            format!("the file has more than {limit} bytes; use Download")
        }
        _ => error.to_string(),
    }
}
