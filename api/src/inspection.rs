//! The D-Bus interface through which a sandbox's broker learns what to do with a connection.

use agentbox_policies::{RequestPolicy, Rule, RuleError};
use serde::{Deserialize, Serialize};
use zbus::{DeserializeDict, OwnedFd, SerializeDict, Type};

use crate::Error;

/// Served on the control socket, to the sandbox's holder alone, and to a relay. A `client` is the
/// source of a connection to the broker and a `server` its destination, both as `ADDRESS:PORT`.
#[zbus::proxy(
    interface = "org.agentbox.Inspection1",
    default_service = "org.agentbox.Daemon1",
    default_path = "/org/agentbox/Daemon1"
)]
pub trait Inspection {
    /// The server of a connection that the hooks have led to the broker. It is told once, and not
    /// for a connection that anyone else made.
    fn claim(&self, sandbox: &str, client: &str) -> Result<String, Error>;

    /// What to do with a connection. [`Error::Denied`] has the line that explains a denial.
    fn route(&self, sandbox: &str, query: &RouteQuery) -> Result<Route, Error>;

    /// The rules for the requests to `upstream`, written `HOST:PORT`.
    fn request_rules(&self, sandbox: &str, upstream: &str) -> Result<RequestRules, Error>;

    /// A pipe that becomes readable once the policy has changed, or this daemon has ended.
    fn watch_policy(&self, sandbox: &str) -> Result<OwnedFd, Error>;

    /// A certificate for an inspected name from the sandbox's CA, and its key, both in DER.
    fn certificate(&self, sandbox: &str, name: &str) -> Result<(Vec<u8>, Vec<u8>), Error>;

    /// The certificates that the sandbox trusts besides its CA, in DER.
    fn trusted_roots(&self, sandbox: &str) -> Result<Vec<Vec<u8>>, Error>;

    /// A new non-blocking TCP socket in a container's network namespace.
    fn socket(&self, sandbox: &str, is_ipv6: bool) -> Result<OwnedFd, Error>;

    /// Logs a refused request, and returns the line that explains it once its process has that.
    fn log_request(&self, sandbox: &str, refusal: &RefusedRequest) -> Result<String, Error>;
}

/// A connection to ask about.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct RouteQuery {
    /// Its source.
    pub client: String,
    /// Its destination.
    pub server: String,
    /// The name that it gave by TLS or in `Host`.
    pub name: Option<String>,
    /// Log nothing, as when the broker asks again after a change of policy.
    pub is_quiet: bool,
}

/// How an allowed connection goes on.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Route {
    /// Why it is allowed.
    pub kind: RouteKind,
    /// The server's address, then others of that name to try if it does not answer.
    pub addresses: Vec<String>,
    /// Whether to get the sockets from [`InspectionProxy::socket`].
    pub is_container: bool,
    /// The rules for its requests.
    pub rules: RequestRules,
}

/// The kinds of [`Route`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Type)]
#[serde(rename_all = "kebab-case")]
#[zbus(signature = "s")]
pub enum RouteKind {
    /// Its name is inspected.
    Inspected,
    /// A plain rule allows its name.
    Named,
    /// A rule allows anything at its address.
    Unchecked,
}

/// A [`RequestPolicy`] as text.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct RequestRules {
    allow: Vec<String>,
    deny: Vec<String>,
    forbidden: Vec<String>,
    ceiling: Option<Vec<String>>,
    is_audit: bool,
    /// The time until a timed change ends, after which these rules do not hold.
    pub milliseconds: Option<u64>,
}

impl RequestRules {
    /// `milliseconds` is as in the field.
    pub fn new(policy: &RequestPolicy, milliseconds: Option<u64>) -> Self {
        let text = |rules: &[Rule]| rules.iter().map(Rule::to_string).collect();
        Self {
            allow: text(&policy.allow),
            deny: text(&policy.deny),
            forbidden: text(&policy.forbidden),
            ceiling: policy.ceiling.as_deref().map(text),
            is_audit: policy.is_audit,
            milliseconds,
        }
    }

    /// Reads the rules.
    pub fn parse(&self) -> Result<RequestPolicy, RuleError> {
        let parse = |rules: &[String]| rules.iter().map(|it| it.parse()).collect::<Result<_, _>>();
        Ok(RequestPolicy {
            allow: parse(&self.allow)?,
            deny: parse(&self.deny)?,
            forbidden: parse(&self.forbidden)?,
            ceiling: self.ceiling.as_deref().map(parse).transpose()?,
            is_audit: self.is_audit,
        })
    }
}

/// A request on an inspected connection that its rules do not allow.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct RefusedRequest {
    /// Its connection's source.
    pub client: String,
    /// Its connection's destination.
    pub server: String,
    /// The name that it was for.
    pub name: Option<String>,
    /// Its method and path. The daemon shortens and escapes this.
    pub request: String,
    /// The name of a [`Reason`](agentbox_policies::Reason).
    pub reason: String,
    /// The deny rule that matched, or for an unlisted request a rule that would allow it.
    pub rule: Option<String>,
    /// What is wrong with it, as a clause, if the reason does not say.
    pub cause: Option<String>,
    /// False if audit mode let it pass.
    pub enforced: bool,
    /// How many earlier refusals the broker could only count.
    pub lost: u32,
}
