//! `agentbox.v1.SessionService`: what the other service's messages have no room for.

use std::{
    future::pending,
    io::{self, Cursor},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use agentbox_sandbox::{Command, Event, Process, Size};
use futures_util::{FutureExt, TryStreamExt, stream};
use rustix::fs::FileType;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::unix::pipe,
    time::{sleep, timeout},
};
use tokio_util::io::StreamReader;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{
    call::{self, Answer, Sender},
    proto::agentbox::{session_service_server::SessionService, *},
};
use crate::{
    capture::LAST_WORDS,
    command::{self, Chunk, Running, Stream},
    error::{Error, Result},
    sessions::Sessions,
};

const CHUNK: usize = 64 << 10;

pub struct Extras(pub Arc<Sessions>);

#[tonic::async_trait]
impl SessionService for Extras {
    type RunStream = BoxStream<RunResponse>;

    async fn run(&self, request: Request<Streaming<RunRequest>>) -> Answer<Self::RunStream> {
        let (owner, mut requests) = call::open(request)?;
        let Some(run_request::Request::Start(start)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(Status::invalid_argument("the first request must be `start`"));
        };
        let Start { session_id, argv, env, workdir, terminal, timeout_ms } = start;
        let folder = Some(workdir).filter(|it| !it.is_empty()).map(Into::into);
        let mut command =
            Command { folder, environment: env.into_iter().collect(), ..Command::new(argv) };
        if terminal.is_some() {
            command.environment.entry("TERM".into()).or_insert("xterm-256color".into());
        }
        let (running, stdin) =
            self.0.get(&owner, &session_id).await?.start(command, terminal.map(size)).await?;
        let limit = Some(Duration::from_millis(timeout_ms.into())).filter(|it| !it.is_zero());
        Ok(call::stream(|sender| async move {
            let process = running.process.clone();
            tokio::select! {
                outcome = send_output(running, limit, &sender) => outcome,
                Err(error) = obey(requests, &process, stdin) => Err(error),
            }
        }))
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Answer<UploadResponse> {
        use upload_request::Request::{Data, End, File};
        let (owner, mut requests) = call::open(request)?;
        let Some(File(file)) = requests.message().await?.and_then(|it| it.request) else {
            return Err(Status::invalid_argument("the first request must be `file`"));
        };
        // A call that is cancelled looks as if its requests had ended, so only `end` counts.
        let pieces = stream::try_unfold(requests, async |mut requests| {
            match requests.message().await.map_err(io::Error::other)?.and_then(|it| it.request) {
                Some(Data(bytes)) => Ok(Some((Cursor::new(bytes), requests))),
                Some(End(_)) => Ok(None),
                _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
            }
        });
        let mut size = 0;
        let pieces = Box::pin(pieces.inspect_ok(|piece| size += piece.get_ref().len() as u64));
        match self
            .0
            .get(&owner, &file.session_id)
            .await?
            .write(&file.path, StreamReader::new(pieces), false)
            .await
        {
            Err(Error::Sandbox(agentbox_sandbox::Error::Io(error)))
                if error.kind() == io::ErrorKind::UnexpectedEof =>
            {
                Err(Status::invalid_argument("after `file` there must be `data`, and then `end`"))
            }
            written => Ok(written.map(|()| Response::new(UploadResponse { size }))?),
        }
    }

    type DownloadStream = BoxStream<DownloadResponse>;

    async fn download(&self, request: Request<DownloadRequest>) -> Answer<Self::DownloadStream> {
        let (owner, request) = call::open(request)?;
        let File { session_id, path } = request.file.unwrap_or_default();
        let session = self.0.get(&owner, &session_id).await?;
        Ok(call::stream(|sender| async move {
            let (writer, mut reader) = duplex(CHUNK);
            let forward = async {
                loop {
                    let mut data = Vec::with_capacity(CHUNK);
                    if reader.read_buf(&mut data).await? == 0 {
                        return Ok(());
                    }
                    sender.send(DownloadResponse { data }).await;
                }
            };
            tokio::try_join!(session.read(&path, writer, u64::MAX), forward).map(drop)
        }))
    }

    async fn list_files(&self, request: Request<ListFilesRequest>) -> Answer<ListFilesResponse> {
        let (owner, request) = call::open(request)?;
        let File { session_id, path } = request.folder.unwrap_or_default();
        let entries =
            self.0.get(&owner, &session_id).await?.list(&path).await?.into_iter().map(|it| {
                let kind = match FileType::from_raw_mode(it.mode) {
                    FileType::RegularFile => file_entry::Kind::File,
                    FileType::Directory => file_entry::Kind::Folder,
                    FileType::Symlink => file_entry::Kind::Link,
                    _ => file_entry::Kind::Unspecified,
                };
                FileEntry {
                    name: it.name.to_string_lossy().into(),
                    kind: kind.into(),
                    size: it.size,
                    modified: it.modified,
                }
            });
        Ok(Response::new(ListFilesResponse { entries: entries.collect() }))
    }

    async fn set_policy(&self, request: Request<SetPolicyRequest>) -> Answer<SetPolicyResponse> {
        let (owner, SetPolicyRequest { session_id, allowed_hosts }) = call::open(request)?;
        self.0.set_hosts(&self.0.get(&owner, &session_id).await?, &allowed_hosts).await?;
        Ok(Response::new(SetPolicyResponse {}))
    }

    type WatchEventsStream = BoxStream<WatchEventsResponse>;

    async fn watch_events(
        &self,
        request: Request<WatchEventsRequest>,
    ) -> Answer<Self::WatchEventsStream> {
        use watch_events_response::Event::{Denial, Missed, Warning};
        let (owner, request) = call::open(request)?;
        let (mut events, room) = self.0.get(&owner, &request.session_id).await?.events()?;
        Ok(call::stream(|sender| async move {
            let _room = room;
            while let Some(event) = events.next().await {
                let event = match event {
                    Event::Denied(line) => Denial(line.trim_end().into()),
                    Event::Warning(warning) => Warning(warning),
                    Event::Missed(count) => Missed(count),
                    _ => continue,
                };
                sender.send(WatchEventsResponse { event: Some(event) }).await;
            }
            Ok(())
        }))
    }
}

async fn send_output(
    mut running: Running,
    limit: Option<Duration>,
    sender: &Sender<RunResponse>,
) -> Result<()> {
    use run_response::Response;
    let process = running.process.clone();
    let send = async |response| sender.send(RunResponse { response: Some(response) }).await;
    let mut output = pin!(async {
        loop {
            match running.next().await? {
                Chunk::Output(Stream::Stdout, bytes) => send(Response::Stdout(bytes)).await,
                Chunk::Output(Stream::Stderr, bytes) => send(Response::Stderr(bytes)).await,
                Chunk::Exit(exit) => return Result::<_>::Ok(exit),
            }
        }
    });
    let deadline = limit.map_or(pending().left_future(), |limit| sleep(limit).right_future());
    let (exit, is_late) = tokio::select! {
        exit = &mut output => (exit?, false),
        () = deadline => {
            process.kill();
            // In a pod the workload can stop the process that would report its end.
            let is_silent = async { timeout(LAST_WORDS, process.wait()).await.is_err() };
            tokio::select! {
                exit = output => (exit?, true),
                true = is_silent => (command::Exit { status: 137, signal: Some(libc::SIGKILL) }, true),
            }
        }
    };
    let (signal, timed_out) =
        (exit.signal.unwrap_or(0), is_late && exit.signal == Some(libc::SIGKILL));
    send(Response::Exit(Exit { code: exit.status.into(), signal, timed_out })).await;
    Ok(())
}

/// Carries out the requests after `start`.
async fn obey(
    mut requests: Streaming<RunRequest>,
    process: &Process,
    stdin: pipe::Sender,
) -> Result<()> {
    use run_request::Request;
    let mut stdin = Some(stdin);
    while let Some(RunRequest { request }) =
        requests.message().await.map_err(|it| Error::Malformed(it.message().into()))?
    {
        match (request, &mut stdin) {
            // A program may well end without reading it all.
            (Some(Request::Stdin(bytes)), Some(stdin)) => drop(stdin.write_all(&bytes).await),
            (Some(Request::CloseStdin(_)), _) => stdin = None,
            (Some(Request::Signal(number)), _) => drop(process.signal(number).await?),
            (Some(Request::Resize(new)), _) => process.resize(size(new)),
            _ => return Err(Error::Invalid("this request cannot follow those before it".into())),
        }
    }
    Ok(())
}

/// What is 0 gets its default.
fn size(TerminalSize { rows, columns }: TerminalSize) -> Size {
    let or = |given: u32, usual| u16::try_from(given).ok().filter(|&it| it > 0).unwrap_or(usual);
    Size { rows: or(rows, Size::default().rows), columns: or(columns, Size::default().columns) }
}
