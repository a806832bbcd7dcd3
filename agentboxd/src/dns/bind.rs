//! Lookups that the daemon makes for a sandbox.

use std::sync::Arc;

use agentbox_policies::{DomainName, Protocol};
use futures_util::future::join_all;
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};

use super::{
    lookup::resolve,
    resolver::{DnsContext, Resolver},
};
use crate::sandbox::Sandbox;

/// Binds the addresses of these names, as if the sandbox had asked for them.
pub async fn bind_names(context: &Arc<DnsContext>, sandbox: &Arc<Sandbox>, names: &[DomainName]) {
    let resolver = &Resolver::new(context.clone(), sandbox.clone());
    let ask = async |name: &DomainName, record_type| {
        let mut message = Message::query();
        message.add_query(Query::query(Name::from_ascii(format!("{name}.")).ok()?, record_type));
        resolve(resolver, &message.to_vec().ok()?, Default::default(), Protocol::Tcp).await
    };
    let queries =
        names.iter().flat_map(|name| [RecordType::A, RecordType::AAAA].map(|it| ask(name, it)));
    join_all(Vec::from_iter(queries)).await;
}
