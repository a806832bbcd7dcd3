//! Starts a process in a pod, and stands in for the init on that process's connection.

use std::{
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use agentbox_init::{
    Event, Failure, Request, TUNNEL, Task, receive_request, send_event,
    tunnel::{Step, Tunnel},
};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::api::{Api, AttachParams, AttachedProcess};
use tokio::{io::AsyncWriteExt, time::sleep};

use crate::{
    error::{Error, Result, ask_cluster},
    pump::{self, CHUNK},
};

/// Where the runtime class puts the init.
pub const INIT: &str = "/run/agentbox-init";
pub const CONTAINER: &str = "sandbox";
/// How long the other end gets to hang up in turn.
const LINGER: Duration = Duration::from_secs(5);

/// The way into one pod.
pub struct Tunnels {
    pub pods: Api<Pod>,
    pub name: String,
}

impl Tunnels {
    /// Takes what an init would be sent: the process's connection, and its three streams or the socket
    /// for its terminal. The process is killed when that connection is closed.
    pub async fn open(&self, task: Task, connection: OwnedFd, streams: Vec<OwnedFd>) -> Result<()> {
        let options = AttachParams::default().container(CONTAINER).stdin(true).stderr(false);
        let options = options.max_stdin_buf_size(CHUNK).max_stdout_buf_size(CHUNK);
        let exec = ask_cluster(self.pods.exec(&self.name, [INIT, TUNNEL], &options)).await;
        let exec =
            exec.map_err(|it| if let Error::NotFound(_) = it { Error::Ended } else { it })?;

        let (near, far) = UnixStream::pair()?;
        far.set_nonblocking(true)?;
        let far = tokio::net::UnixStream::from_std(far)?;
        let mut tunnel = Tunnel::new(near.try_clone()?.into(), near.into(), 0)?;
        tunnel.send(&Request::Start(task))?;
        let streams = match &streams[..] {
            [terminal] => vec![terminal.try_clone()?, terminal.try_clone()?],
            _ => streams,
        };
        for (number, stream) in streams.into_iter().enumerate() {
            if number == 0 {
                tunnel.add_source(0, stream)
            } else {
                tunnel.add_sink(number, stream)
            }?;
        }
        let for_failure = connection.try_clone()?;
        pump::spawn(move || drop(relay(tunnel, &connection)))?;
        tokio::spawn(async move {
            // A client that has had the last event reads none of this.
            let fail = |failure| drop(send_event(&for_failure, &Event::Failed(failure), None));
            let status = carry(exec, far).await.unwrap_or_default();
            if let Some(why) = &status.message {
                fail(Failure::Setup(format!("cannot start a process in the pod: {why:.1000}")));
            }
            if !was_killed(status) {
                fail(Failure::Lost);
            }
        });
        Ok(())
    }
}

/// As it is with the whole pod, when that is removed or out of memory.
fn was_killed(status: Status) -> bool {
    let mut causes = status.details.and_then(|it| it.causes).into_iter().flatten();
    causes
        .any(|it| (it.reason.as_deref(), it.message.as_deref()) == (Some("ExitCode"), Some("137")))
}

/// Passes requests in and events out. The last event comes after the process's output.
fn relay(mut tunnel: Tunnel, connection: &OwnedFd) -> io::Result<()> {
    let mut last = None;
    while tunnel.is_delivering() || last.is_none() && tunnel.is_open() {
        match tunnel.step(connection.as_fd())? {
            Step::Message(Event::Started) => send_event(connection, &Event::Started, None)?,
            Step::Message(event) => last = Some(event),
            Step::Woken => {
                let request: Option<Request> = receive_request(connection)?.0;
                tunnel.send(&request.ok_or(ErrorKind::InvalidData)?)?;
            }
            Step::Moved => {}
        }
    }
    last.map_or(Ok(()), |event| send_event(connection, &event, None))
}

/// Copies bytes both ways until either side hangs up. Returns how the other end ended, if the cluster says.
async fn carry(mut exec: AttachedProcess, mut socket: tokio::net::UnixStream) -> Option<Status> {
    let (mut stdin, mut stdout, status) = (exec.stdin()?, exec.stdout()?, exec.take_status()?);
    let (mut reader, mut writer) = socket.split();
    let outwards = async {
        let _ = tokio::io::copy(&mut reader, &mut stdin).await;
        let _ = stdin.shutdown().await;
        sleep(LINGER).await;
    };
    let inwards = async {
        let copy = async {
            let _ = tokio::io::copy(&mut stdout, &mut writer).await;
            let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
            Ok(())
        };
        // Without a status the connection was lost, and `stdout` might never end.
        let (status, ()) = tokio::try_join!(async { status.await.ok_or(()) }, copy).ok()?;
        Some(status)
    };
    tokio::select! {
        () = outwards => None,
        status = inwards => status,
    }
}
