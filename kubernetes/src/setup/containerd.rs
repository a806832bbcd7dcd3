//! The handler's table in containerd's settings. All else in the file stays as it is written.

use agentbox_api::POLICY_LABEL;
use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::objects::RUNTIME_CLASS;

const RUNC_SHIM: &str = "io.containerd.runc.v2";
/// Through these a pod could give its containers annotations that the handler trusts.
const NOT_COPIED: [&str; 2] = ["pod_annotations", "container_annotations"];

pub struct Settings {
    pub text: String,
    /// The program behind the node's default runtime.
    pub runc: String,
}

/// The handler is the default runtime with `script` as its program, so it has the same cgroup
/// driver and snapshotter.
pub fn with_handler(text: &str, script: &str) -> Result<Settings> {
    let mut document: DocumentMut = text.parse()?;
    let cri = cri_table(&mut document)?;
    let default = cri.get("default_runtime_name").and_then(Item::as_str).unwrap_or("runc");
    let default = default.to_owned();
    ensure!(default != RUNTIME_CLASS, "it is the default runtime, so agentboxd could never start");
    let runtimes = child(cri, "runtimes")?;
    // To list any runtime makes containerd 1 forget the one that it has by default.
    let model = child(runtimes, &default)?;
    model.entry("runtime_type").or_insert(value(RUNC_SHIM));
    let shim = model["runtime_type"].as_str().unwrap_or_default();
    ensure!(
        shim == RUNC_SHIM,
        "the default runtime {default} has the type {shim}, not {RUNC_SHIM}"
    );

    let mut handler = copy(model);
    let options = child(&mut handler, "options")?;
    let runc = options.insert("BinaryName", value(script));
    let runc = runc.as_ref().and_then(Item::as_str).filter(|name| !name.is_empty());
    let runc = runc.unwrap_or("runc").to_owned();
    handler["pod_annotations"] = value(Array::from_iter([POLICY_LABEL]));
    let present = runtimes.get(RUNTIME_CLASS).and_then(Item::as_table).map(copy_all);
    if present.is_some_and(|present| content(&present) == content(&handler)) {
        return Ok(Settings { text: text.into(), runc });
    }
    runtimes.insert(RUNTIME_CLASS, handler.into());
    Ok(Settings { text: document.to_string(), runc })
}

/// `before` is the text to which the handler was added. It comes back if nothing else has changed.
pub fn without_handler(text: &str, before: Option<&str>, script: &str) -> Result<String> {
    // Such as settings that `with_handler` refused.
    if !text.contains(RUNTIME_CLASS) {
        return Ok(text.into());
    }
    let mut document: DocumentMut = text.parse()?;
    let runtimes = child(cri_table(&mut document)?, "runtimes")?;
    if runtimes.remove(RUNTIME_CLASS).is_none() {
        return Ok(text.into());
    }
    match before.filter(|before| with_handler(before, script).is_ok_and(|it| it.text == text)) {
        Some(before) => without_handler(before, None, script),
        None => Ok(document.to_string()),
    }
}

/// The table that has `runtimes`.
fn cri_table(document: &mut DocumentMut) -> Result<&mut Table> {
    if document.is_empty() {
        document["version"] = value(2);
    }
    let plugin = match document.get("version").and_then(Item::as_integer) {
        Some(2) => "io.containerd.grpc.v1.cri",
        Some(3..) => "io.containerd.cri.v1.runtime",
        _ => bail!("it is in version 1 of the format; `containerd config dump` prints a newer one"),
    };
    ["plugins", plugin, "containerd"].into_iter().try_fold(document.as_table_mut(), child)
}

/// Made if it is missing.
fn child<'a>(parent: &'a mut Table, name: &str) -> Result<&'a mut Table> {
    let item = parent.entry(name).or_insert_with(|| {
        let mut table = Table::new();
        table.set_implicit(true);
        table.into()
    });
    if let Some(inline) = item.as_inline_table() {
        *item = inline.clone().into_table().into();
    }
    item.as_table_mut().with_context(|| format!("{name} is not a table"))
}

fn copy(model: &Table) -> Table {
    let mut table = copy_all(model);
    table.retain(|key, _| !NOT_COPIED.contains(&key));
    table
}

/// Without its comments, and its place in the file.
fn copy_all(model: &Table) -> Table {
    let copied = model.iter().map(|(key, item)| match item {
        Item::Table(table) => (key, copy_all(table).into()),
        Item::Value(plain) => (key, Item::Value(plain.clone().decorated(" ", ""))),
        other => (key, other.clone()),
    });
    copied.collect()
}

fn content(table: &Table) -> String {
    DocumentMut::from(table.clone()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRIPT: &str = "/gate";
    const VERSION_2: &str = r#"# The node's own.
version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  pod_annotations = ["*"]

  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
    BinaryName = "/opt/crun" # Faster.
    SystemdCgroup = true

[metrics]
  address = "127.0.0.1:1338"
"#;
    const VERSION_3: &str = "version = 3\r\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\r\n\
        default_runtime_name = 'x'\r\nruntimes.x = {options = {SystemdCgroup = true}}\r\n";

    fn handler(text: &str) -> Table {
        let mut document: DocumentMut = text.parse().unwrap();
        cri_table(&mut document).unwrap()["runtimes"][RUNTIME_CLASS].as_table().unwrap().clone()
    }

    #[test]
    fn the_handler_is_the_default_runtime_behind_the_script() {
        for (text, runc) in [(VERSION_2, "/opt/crun"), (VERSION_3, "runc")] {
            let settings = with_handler(text, SCRIPT).unwrap();
            let handler = handler(&settings.text);
            assert_eq!(settings.runc, runc);
            assert_eq!(handler["options"]["SystemdCgroup"].as_bool(), Some(true));
            assert_eq!(handler["options"]["BinaryName"].as_str(), Some(SCRIPT));
            assert_eq!(handler["pod_annotations"].to_string().trim(), r#"["agentbox.policy"]"#);
        }
    }

    #[test]
    fn a_second_start_changes_nothing_and_removal_restores_the_file() {
        for text in [VERSION_2, VERSION_3, "version = 2\n", ""] {
            let added = with_handler(text, SCRIPT).unwrap().text;
            assert_eq!(with_handler(&added, SCRIPT).unwrap().text, added);
            assert_eq!(without_handler(&added, Some(text), SCRIPT).unwrap(), text);
        }
    }

    #[test]
    fn removal_keeps_what_was_changed_since() {
        let edit = |text: &str| text.replace("1338", "9000");
        let added = edit(&with_handler(VERSION_2, SCRIPT).unwrap().text);
        assert_eq!(without_handler(&added, Some(VERSION_2), SCRIPT).unwrap(), edit(VERSION_2));
    }

    #[test]
    fn settings_that_it_cannot_extend_are_refused() {
        let kata = VERSION_2.replace("runc.v2", "kata.v2");
        for (text, cause) in [("root = '/x'", "version 1"), (&kata, "kata"), ("[a", "TOML")] {
            let error = with_handler(text, SCRIPT).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(without_handler(text, None, SCRIPT).unwrap(), text);
        }
    }
}
