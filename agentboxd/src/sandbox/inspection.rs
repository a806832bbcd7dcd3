//! What this daemon has done for the inspection of a sandbox's requests.

use std::{
    collections::HashSet,
    io::{self, PipeReader, PipeWriter, Write},
    net::IpAddr,
    os::fd::OwnedFd,
    sync::Arc,
    time::Instant,
};

use agentbox_policies::Rule;

#[derive(Default)]
pub struct Inspection {
    /// Whether the broker has been sent listeners in the sandbox's present network namespace.
    pub is_listening: bool,
    /// The hosts that the CA's certificate was last made for.
    pub certified: Vec<Rule>,
    /// When the daemon last looked up the inspected names. Locked while it does.
    pub looked_up: Arc<tokio::sync::Mutex<Option<Instant>>>,
    /// The addresses that those lookups have given. The sandbox could crowd them out of its bindings.
    pub addresses: HashSet<IpAddr>,
    changes: Option<(PipeReader, PipeWriter)>,
}

impl Inspection {
    /// A pipe that becomes readable at the next [`Self::announce_change`].
    pub fn watch(&mut self) -> io::Result<OwnedFd> {
        let (reader, _) = match &mut self.changes {
            Some(pipe) => pipe,
            none => none.insert(io::pipe()?),
        };
        Ok(reader.try_clone()?.into())
    }

    pub fn announce_change(&mut self) {
        // A child that has not yet run its program could keep the pipe from closing.
        if let Some((_reader, mut writer)) = self.changes.take() {
            // The holder could have filled it through /proc.
            let _ = rustix::io::ioctl_fionbio(&writer, true).map(|()| writer.write(b"\n"));
        }
        (self.looked_up, self.addresses) = Default::default();
    }
}
