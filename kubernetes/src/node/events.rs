//! Writing denials as events of their pods. The daemon bounds their rate.

use std::convert::Infallible;

use agentbox_api::pod::PodDenial;
use anyhow::Result;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Client, api::PostParams};

use super::daemon::ask;

const MAX_MESSAGE_CHARS: usize = 1000;

/// An event that cannot be written is dropped. The deny log has it.
pub async fn forward(client: &Client, node: &str) -> Result<Infallible> {
    loop {
        let denial = ask(async |daemon| daemon.next_pod_denial().await).await?;
        let events = Api::namespaced(client.clone(), &denial.pod.namespace);
        if let Err(error) = events.create(&PostParams::default(), &event(denial, node)).await {
            eprintln!("cannot write an event: {error}");
        }
    }
}

fn event(PodDenial { pod, is_inbound, message }: PodDenial, node: &str) -> Event {
    let now = Some(Time(k8s_openapi::jiff::Timestamp::now()));
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", pod.name)),
            ..Default::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace),
            name: Some(pod.name),
            uid: Some(pod.uid),
            ..ObjectReference::default()
        },
        type_: Some("Warning".into()),
        reason: Some(if is_inbound { "IngressDenied" } else { "EgressDenied" }.into()),
        message: Some(format!("{message:.MAX_MESSAGE_CHARS$}")),
        source: Some(EventSource { component: Some("agentbox".into()), host: Some(node.into()) }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
