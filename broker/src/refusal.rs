//! The broker's own answers. An agent reads them, so each says whether trying again can help.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, EXPECT, HeaderValue, RETRY_AFTER},
};
use serde_json::json;
use tokio::time::timeout;

use crate::tasks::Tasks;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUOTED_CHARS: usize = 200;
const FINAL: &str = "Retrying or another route will not help.";

/// A request as a refusal and the log name it.
pub fn quote(method: &Method, path: &str) -> String {
    format!("{method} {path}").chars().take(MAX_QUOTED_CHARS).collect()
}

/// Why a request got no answer from its upstream.
pub enum Failure {
    /// The path names no credential.
    Unknown,
    StandIn,
    /// With a clause that can follow "the path".
    Path(&'static str),
    /// With a clause that can follow the credential's name.
    Limit(String),
    /// With the time until there is room.
    Rate(Duration),
    Forbidden(Forbidden),
    /// The credential has limits that a WebSocket would get round. Clients then use plain requests,
    /// so this is not logged.
    WebSocket,
    /// Not a refusal: something is broken.
    Fault(anyhow::Error),
}

/// Why an upstream may not be reached.
#[derive(Clone)]
pub enum Forbidden {
    ByAdministrator,
    /// By this deny rule of the sandbox's.
    ByRule(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(error)
    }
}

impl Failure {
    /// The reason, as a clause for the response and the deny log.
    pub fn cause(&self, credential: &str, upstream: &str) -> String {
        match self {
            Self::Unknown => "its URL names no credential of this sandbox".into(),
            Self::StandIn => format!("it lacks this sandbox's stand-in key for {credential}"),
            Self::Path(fault) => format!("the path {fault}"),
            Self::Limit(limit) => format!("the credential {credential} {limit}"),
            Self::Rate(_) => format!("the credential {credential} is at its requests_per_minute"),
            Self::Forbidden(Forbidden::ByAdministrator) => {
                format!("this host's administrator allows no sandbox {upstream}")
            }
            Self::Forbidden(Forbidden::ByRule(rule)) => {
                format!("the deny rule {rule} forbids {upstream} on purpose")
            }
            Self::WebSocket => {
                format!("the limits of the credential {credential} cannot bind a WebSocket")
            }
            Self::Fault(error) => format!("the upstream {upstream} gave no answer: {error:#}"),
        }
    }

    /// Plain text for git, which prints it. Otherwise JSON, whose `error.message` API clients print.
    pub fn response(&self, request: &str, cause: &str, is_git: bool) -> Response<Full<Bytes>> {
        let refused = |advice: &str| {
            (
                StatusCode::FORBIDDEN,
                "permission_error",
                format!("refused {request}: {cause}. {advice}"),
            )
        };
        let (status, kind, text) = match self {
            Self::Unknown | Self::StandIn => {
                refused("Use the base URL and the key in this sandbox's environment.")
            }
            Self::Path(_) => refused("Write the path plainly."),
            Self::Limit(_) => refused(&format!(
                "{FINAL} If you need it, ask the user to change \"credentials:\" in the Agentfile."
            )),
            Self::Forbidden(Forbidden::ByAdministrator) => {
                refused(&format!("{FINAL} Ask the user to ask the administrator."))
            }
            Self::Forbidden(Forbidden::ByRule(_)) => {
                refused(&format!("{FINAL} If you need it, ask the user to remove that rule."))
            }
            Self::Rate(wait) => (
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_error",
                format!("refused {request}: {cause}. Try again in {} seconds.", seconds(*wait)),
            ),
            // The one status on which Codex falls back to HTTP without retrying.
            Self::WebSocket => (
                StatusCode::UPGRADE_REQUIRED,
                "invalid_request_error",
                format!("refused {request}: {cause}. Use plain HTTP requests."),
            ),
            Self::Fault(_) => (
                StatusCode::BAD_GATEWAY,
                "api_error",
                format!("could not pass on {request}: {cause}. This is an outage, not a denial."),
            ),
        };
        let message = format!("agentbox: the credential broker {text}");
        let (content_type, body) = if is_git {
            ("text/plain", message)
        } else {
            let error = json!({"type": "error", "error": {"type": kind, "message": message}});
            ("application/json", error.to_string())
        };
        let mut response = Response::new(Full::from(body + "\n"));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if let Self::Rate(wait) = self {
            response.headers_mut().insert(RETRY_AFTER, seconds(*wait).into());
        }
        response
    }
}

fn seconds(wait: Duration) -> u64 {
    wait.as_secs_f64().ceil() as u64
}

/// Discards a refused request's body. Otherwise a client that is still sending would get a TCP
/// reset, and never read why it was refused.
pub fn drain(request: Request<Incoming>, tasks: &Tasks) {
    if !request.headers().contains_key(EXPECT) {
        let mut body = request.into_body();
        tasks.spawn(timeout(DRAIN_TIMEOUT, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}
