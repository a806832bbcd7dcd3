//! What is known of an HTTP request when it is judged.

/// Some servers take the method from one of these parameters.
const METHOD_PARAMETERS: [&str; 3] = ["_method", "$httpMethod", "$method"];
const MAX_METHOD_BYTES: usize = 32;

/// The head of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// As it was sent.
    pub method: String,
    /// As [`normalise_path`](super::normalise_path) returns it.
    pub path: String,
    /// Without the question mark.
    pub query: String,
    /// Empty if there is none.
    pub content_type: String,
    /// Whether it has a body, or opens a WebSocket.
    pub sends_data: bool,
}

impl Request {
    /// The methods that it counts as. One that should only read, but sends data, is a POST too.
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        let only_reads = matches!(&*self.method, "GET" | "HEAD" | "OPTIONS");
        [&*self.method].into_iter().chain((only_reads && self.sends_data).then_some("POST"))
    }
}

pub(super) fn overrides_method(query: &str) -> bool {
    form_urlencoded::parse(query.as_bytes()).any(|(name, _)| METHOD_PARAMETERS.contains(&&*name))
}

/// Reads a method that a person wrote, in any case.
pub fn parse_method(text: &str) -> Result<String, String> {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    if is_word && text.len() <= MAX_METHOD_BYTES {
        return Ok(text.to_ascii_uppercase());
    }
    Err(format!("{} is not a method; write one such as GET or POST", crate::wording::quote(text)))
}

/// For a rule, in which a misspelt method would deny nothing.
pub(crate) fn parse_known_method(text: &str) -> Result<String, String> {
    /// IANA's registry, and those of caches and of Vault.
    const KNOWN: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY CONNECT TRACE ACL \
        BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR MKCOL \
        MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND \
        UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL PURGE BAN LIST SCAN";
    let method = parse_method(text)?;
    if KNOWN.split(' ').any(|known| known == method) {
        return Ok(method);
    }
    Err(format!(
        "{method} is not a method of HTTP; write one such as GET, HEAD, POST, PUT or DELETE"
    ))
}
