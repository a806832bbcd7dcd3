//! What `check` is asked about: a destination, or a request.

use std::{fmt, str::FromStr};

use ::http::Uri;
use agentbox_policies::{
    Destination,
    http::{Request, normalise_path},
};
use anyhow::{Result, anyhow, bail};

#[derive(Clone)]
pub struct Subject {
    pub destination: Destination,
    /// For a URL, its path and query.
    target: Option<(String, String)>,
    text: String,
}

impl Subject {
    /// The request that a client would send for the URL.
    pub fn request(&self, method: Option<&str>) -> Result<Option<Request>> {
        let Some((path, query)) = self.target.clone() else {
            return match method {
                Some(_) => {
                    bail!("--method is about a request; give a URL, such as https://{self}/")
                }
                None => Ok(None),
            };
        };
        let request =
            Request { method: method.unwrap_or("GET").into(), path, query, ..Request::default() };
        Ok(Some(Request { content_type: request.gits_content_type().into(), ..request }))
    }
}

impl FromStr for Subject {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.contains("://") {
            let destination: Destination = text.parse()?;
            return Ok(Self { text: destination.to_string(), destination, target: None });
        }
        let url: Uri = text.trim().parse()?;
        let usual_port = match url.scheme_str() {
            Some("http") => 80,
            Some("https") => 443,
            _ => bail!("only http and https URLs can be checked; for the rest, write HOST:PORT"),
        };
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(usual_port));
        let path = normalise_path(url.path()).map_err(|fault| anyhow!("the path {fault}"))?;
        let target = Some((path, url.query().unwrap_or_default().into()));
        Ok(Self { destination: format!("{host}:{port}").parse()?, target, text: url.to_string() })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
