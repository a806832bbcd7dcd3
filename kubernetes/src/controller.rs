//! Writes the status of each object. Nodes do not wait for it: they validate for themselves, and use
//! the status only to learn the last valid rules of an object that they first see with bad ones.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};

use crate::objects::{ACCEPTED, Accepted, Ceiling, Kind, Object, Policy, Status};

const RETRY: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: u16 = 8;
const MAX_MESSAGE_CHARS: usize = 1000;

/// Runs until the process is told to stop.
pub async fn run() -> Result<()> {
    let client = Client::try_default().await?;
    let policies = follow::<Policy>(&client, |client, object| {
        Api::namespaced(client, &object.namespace().unwrap_or_default())
    });
    tokio::join!(policies, follow::<Ceiling>(&client, |client, _| Api::all(client)));
    Ok(())
}

async fn follow<K: Kind>(client: &Client, api_of: fn(Client, &Object<K>) -> Api<Object<K>>) {
    let reconcile = move |object: Arc<Object<K>>, client: Arc<Client>| async move {
        if let Some(status) = new_status(&object) {
            let mut judged = Object::clone(&object);
            judged.status = Some(status);
            let api = api_of(Client::clone(&client), &object);
            api.replace_status(&object.name_any(), &PostParams::default(), &judged).await?;
        }
        Ok::<_, kube::Error>(Action::await_change())
    };
    Controller::new(Api::all(client.clone()), watcher::Config::default())
        .with_config(Config::default().concurrency(CONCURRENT_WRITES))
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(client.clone()))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                eprintln!("{}: {:#}", K::PLURAL, anyhow::Error::new(error));
            }
        })
        .await;
}

/// `None` if the object has it already.
fn new_status<K: Kind>(object: &Object<K>) -> Option<Status> {
    let (old, generation) =
        (object.status.clone().unwrap_or_default(), object.metadata.generation?);
    let (status, reason, message, accepted) = match object.validate() {
        Ok(_) => {
            let accepted = Accepted { generation, spec: object.spec.clone() };
            ("True", "Valid", "the rules are valid".to_owned(), Some(accepted))
        }
        Err(fault) => {
            let meanwhile = match object.accepted() {
                Some(_) => "The last valid rules stay in force.",
                None => "It allows nothing until this is corrected.",
            };
            let stop = if fault.ends_with('?') { "" } else { "." };
            let message = format!("{fault:.MAX_MESSAGE_CHARS$}{stop} {meanwhile}");
            ("False", "Invalid", message, old.accepted)
        }
    };
    let same_verdict = old.conditions.iter().find(|it| it.status == status);
    let condition = Condition {
        type_: ACCEPTED.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(generation),
        last_transition_time: same_verdict.map_or_else(
            || Time(k8s_openapi::jiff::Timestamp::now()),
            |it| it.last_transition_time.clone(),
        ),
    };
    (same_verdict != Some(&condition)).then(|| Status { conditions: vec![condition], accepted })
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;
    use crate::objects::{SandboxPolicy, Spec};

    fn edit(object: &mut SandboxPolicy, network: &str) -> Status {
        *object.metadata.generation.get_or_insert(0) += 1;
        object.spec.network = RawValue::from_string(network.into()).unwrap();
        object.status = new_status(object);
        assert!(new_status(object).is_none(), "its own write must not cause another");
        object.status.clone().unwrap()
    }

    #[test]
    fn a_bad_edit_is_explained_and_keeps_the_last_good_one() {
        let spec = Spec { network: RawValue::NULL.to_owned(), public: None };
        let mut object = SandboxPolicy::new(Default::default(), spec);
        assert!(edit(&mut object, r#"{"allow": ["a b"]}"#).accepted.is_none());
        assert_eq!(edit(&mut object, r#"{"allow": ["a.example"]}"#).conditions[0].status, "True");
        let status = edit(&mut object, r#"{"allow": ["a b"]}"#);
        assert!(status.conditions[0].message.contains("a b"));
        assert_eq!(status.accepted.unwrap().generation, 2);
    }
}
