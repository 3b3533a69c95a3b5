//! Every configuration that the project shows loads.
//!
//! That is each `config/*.toml`, and each `toml` block of the README and the docs, unless it has one of Cargo's tables.
//! A block without a `name` is a fragment, and is given the required keys that it lacks.

use std::path::{Path, PathBuf};

use figment::value::{Dict, Value};

use super::BASE;
use crate::config::{Document, Environment};
use crate::factory::Loader;
use crate::handler::Handlers;
use crate::registry::SINK_TYPES;

const CARGO_TABLES: [&str; 4] = ["package", "workspace", "dependencies", "dev-dependencies"];

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let within = entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    within.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// Each has blank lines in place of the text above it, so that an error gives the page's own line.
fn blocks(page: &str) -> Vec<String> {
    let (mut lines, mut blocks) = (page.lines().map(str::trim_start).enumerate(), Vec::new());
    while let Some((above, _)) = lines.find(|(_, line)| line.starts_with("```toml")) {
        let body = lines.by_ref().map(|(_, line)| line).take_while(|line| !line.starts_with("```"));
        blocks.push("\n".repeat(above + 1) + &body.collect::<Vec<_>>().join("\n"));
    }
    blocks
}

fn table(text: &str) -> Dict {
    Document::parse("".as_ref(), text, Environment::default()).unwrap().table
}

fn fill(table: &mut Dict, defaults: Dict) {
    for (name, default) in defaults {
        match (table.get_mut(&name), default) {
            (Some(Value::Dict(_, inner)), Value::Dict(_, defaults)) => fill(inner, defaults),
            (Some(_), _) => {}
            (None, default) => drop(table.insert(name, default)),
        }
    }
}

fn complete(fragment: &mut Dict, usual_kind: &str) {
    fill(fragment, table(BASE));
    let Some(Value::Dict(_, sinks)) = fragment.get_mut("sinks") else { return };
    for sink in sinks.values_mut() {
        let Value::Dict(_, sink) = sink else { continue };
        let required = match sink.entry("type".into()).or_insert(usual_kind.into()).as_str() {
            Some("handler") => "",
            Some("rabbitmq") => "url = '${URL}'\nexchange = 'x'",
            _ => "url = '${URL}'",
        };
        fill(sink, table(required));
    }
}

/// Puts a value of the right form in place of each variable and file that the reader is to supply.
fn supply(value: &mut Value, key: &str, kind: &str, pem: &Path) {
    match value {
        Value::Dict(_, table) => {
            let kind = table.get("type").and_then(Value::as_str).unwrap_or(kind).to_owned();
            table.iter_mut().for_each(|(key, value)| supply(value, key, &kind, pem));
        }
        Value::Array(_, items) => items.iter_mut().for_each(|item| supply(item, key, kind, pem)),
        Value::String(_, text) if key.ends_with("_file") => *text = pem.display().to_string(),
        Value::String(_, text) => {
            let example = match (key, kind) {
                _ if !text.starts_with("${") => "1234567890123456",
                ("url", "postgres") => "postgres://replica/shop",
                ("url", "rabbitmq") => "amqp://rabbitmq",
                ("url" | "token_url" | "proxy", _) => "https://example.com",
                ("secret", _) => "whsec_YSBrZXkgb2YgdHdlbnR5LWZvdXIgYnl0ZXMgb3IgbW9yZQ==",
                ("brokers" | "listen", _) => "localhost:9000",
                _ => "1234567890123456",
            };
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let original = text.clone();
            let references = original.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            for reference in references.filter(|reference| is_name(reference) || reference.starts_with("file:")) {
                *text = text.replace(&format!("${{{reference}}}"), example);
            }
        }
        _ => {}
    }
}

fn load(path: &Path, text: &str, pem: &Path) -> Result<(), String> {
    let load_as = |usual_kind| {
        let mut document = Document::parse(path, text, Environment::default())?;
        if CARGO_TABLES.iter().any(|name| document.table.contains_key(*name)) {
            return Ok(());
        }
        if !document.table.contains_key("name") {
            complete(&mut document.table, usual_kind);
        }
        document.table.iter_mut().for_each(|(key, value)| supply(value, key, "", pem));
        // A handler's keys have been read by now; what is missing is only the program's code.
        let factory = Loader::new(document, Handlers::default()).load()?;
        let mut sinks = factory.config.sinks.iter().filter(|sink| sink.r#type != "handler");
        sinks.try_for_each(|sink| factory.destination(sink).map(drop))
    };
    // A fragment that does not give a sink's type has to suit one.
    let results = SINK_TYPES.iter().map(|sink_type| load_as(sink_type.name));
    results.reduce(Result::or).unwrap().map_err(|error| error.to_string())
}

#[test]
fn every_example_loads() {
    let authority = deltafan_testkit::CertificateAuthority::new("examples");
    let (root, pem) = (Path::new(env!("CARGO_MANIFEST_DIR")), authority.issue_bundle("localhost"));
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let pages = [vec![root.join("README.md")], files(&root.join("docs"), "md")].concat();
    let shown: Vec<_> =
        pages.iter().flat_map(|path| blocks(&read(path)).into_iter().map(|text| (path.clone(), text))).collect();
    let shipped: Vec<_> =
        files(&root.join("config"), "toml").into_iter().map(|path| (path.clone(), read(&path))).collect();
    assert!(!shown.is_empty() && !shipped.is_empty());

    let errors: Vec<_> = shown.iter().chain(&shipped).filter_map(|(path, text)| load(path, text, &pem).err()).collect();
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

#[test]
fn a_mistake_in_a_fragment_is_found_at_its_line() {
    let page = "Text.\n\n```toml\n[dependencies]\ndeltafan = '0.1'\n```\n\n  ```toml\n  [sinks.erp.retry]\n  max_tries = 3\n  ```";
    let results: Vec<_> = blocks(page).iter().map(|text| load("page.md".as_ref(), text, "".as_ref())).collect();
    assert!(matches!(&results[..], [Ok(()), Err(error)] if error.starts_with("page.md:10: ")), "{results:?}");
}
