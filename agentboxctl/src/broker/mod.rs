//! Lets a sandbox use keys that it never has.
//!
//! A request arrives in `serve`, where its stand-in is checked. `path` and `limits` judge it,
//! `exchange` puts the key in, `upstream` sends it on, and `mask` keeps the key out of the answer.

mod command;
mod credential;
mod dial;
mod environment;
mod exchange;
mod key;
mod limits;
mod mask;
mod oversight;
mod path;
mod rate;
mod refusal;
mod serve;
mod source;
mod upstream;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
pub use credential::{Credential, Endpoint, Header};
use dial::Dialler;
pub use environment::{announce, select};
use key::{Key, StandIn};
use limits::Limits;
pub use limits::{Access, Repository};
pub use path::normalise;
use rate::Rate;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
pub use serve::Server;
pub use source::{Sight, Source};
use upstream::Upstream;

use crate::run::Workload;

/// One sandbox's keys.
pub struct Broker {
    services: Vec<Service>,
}

/// A credential in use.
struct Service {
    credential: Credential,
    key: Key,
    stand_in: StandIn,
    rate: Mutex<Rate>,
    upstream: Arc<Upstream>,
}

impl Broker {
    /// Fetches the keys, and takes them out of the workload. `None` if there are no credentials.
    pub async fn new(credentials: &[Credential], workload: &mut Workload) -> Result<Option<Self>> {
        if credentials.is_empty() {
            return Ok(None);
        }
        // Keeps the keys out of core dumps, and from the user's other processes.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let tls = dial::tls()?;
        let mut services = Vec::new();
        for credential in credentials {
            let service = async {
                let (source, endpoint, header) = credential.parts();
                let key = Key::new(&source.fetch(workload).await?, header)?;
                environment::withhold(credential, &key, workload)?;
                let dialler = Dialler::new(endpoint.clone(), tls.clone())?;
                anyhow::Ok(Service {
                    credential: credential.clone(),
                    key,
                    stand_in: StandIn::random()?,
                    rate: Mutex::new(Rate::new(credential.requests_per_minute)),
                    upstream: Arc::new(Upstream::new(dialler)),
                })
            };
            services.push(service.await.with_context(|| credential.unusable())?);
        }
        Ok(Some(Self { services }))
    }
}

impl Service {
    fn url(&self, port: u16) -> String {
        format!("http://127.0.0.1:{port}/{}", self.credential.name)
    }
}
