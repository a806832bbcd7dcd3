//! The secrets that such a file has its proxy add to requests.

use crate::{Node, Rule, wording::quote};

/// A header that is made from a secret, and the requests that get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// The name of its file.
    pub name: String,
    /// The header's name.
    pub header: String,
    /// With one, the secret is the password of basic authentication. Without, it is a bearer token.
    pub username: Option<String>,
    /// Whether it replaces a header that the request has. If not, such a request is refused.
    pub replaces: bool,
    /// The requests.
    pub rules: Vec<Rule>,
}

impl Secret {
    /// Reads the name of a secret, which `parent` must have.
    pub(super) fn name_in(parent: Node<'_>, value: Node<'_>) -> Option<String> {
        let name = value.parse("the name of a secret", |text| {
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let name = Some(text).filter(|it| is_plain && !matches!(*it, "." | ".."));
            name.map(str::to_owned).ok_or("a secret's name has only letters, digits, ., _ and -")
        });
        if name.is_none() {
            parent.add_problem("this needs the name of a secret; add \"secret: NAME\"");
        }
        name
    }

    /// Reads the value of `transform`.
    pub(super) fn read_all(transform: Node<'_>, rules: &[Rule]) -> Vec<Self> {
        let transform = transform.section(&["request", "response"]);
        if !transform.get("response").entries("nothing").is_empty() {
            transform.get("response").add_problem("responses are not changed; remove this");
        }
        let request = transform.get("request").section(&["headers", "on_existing_header"]);
        let replaces =
            request.get("on_existing_header").choice(&[("fail", false), ("replace", true)]);
        let read = |(header, key, value): (&str, Node<'_>, Node<'_>)| {
            if !header.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                key.add_problem(format_args!("{} is not the name of a header", quote(header)));
            }
            let entry = value.section(&["secret", "transform"]);
            let how = entry.get("transform").section(&["type", "username"]);
            let is_basic = how.get("type").choice(&[("bearer", false), ("basic", true)]);
            let username = how.get("username").text("a user's name").map(str::to_owned);
            if is_basic != Some(username.is_some()) {
                key.add_problem(
                    "add \"transform: {type: bearer}\", or \"transform: {type: basic, username: NAME}\"",
                );
            }
            let (name, replaces) =
                (Self::name_in(key, entry.get("secret"))?, replaces == Some(true));
            Some(Self { name, header: header.into(), username, replaces, rules: rules.into() })
        };
        let headers = request.get("headers").entries("headers, each with its secret");
        headers
            .into_iter()
            .take_while(|(_, key, _)| rules.iter().all(|_| key.count_rule()))
            .filter_map(read)
            .collect()
    }
}
