//! The new configuration's `[sinks.NAME]` tables.

use std::collections::BTreeSet;

use super::config_writer::{ConfigWriter, Variable, quoted};
use crate::config::ConfigError;
use crate::registry::{SINK_TYPES, Template};

struct Sink<'a> {
    name: &'a str,
    r#type: &'static str,
    template: &'static Template,
    url: Option<&'a str>,
}

/// The types that have a template, by name.
fn templates() -> impl Iterator<Item = (&'static str, &'static Template)> {
    SINK_TYPES.iter().filter_map(|sink_type| Some((sink_type.name, sink_type.template.as_ref()?)))
}

pub fn write_all(writer: &mut ConfigWriter, pipeline: &str, flags: &[String]) -> Result<(), ConfigError> {
    if let Some((default, _)) = templates().next().filter(|_| flags.is_empty()) {
        Sink::parse(default)?.write(writer, pipeline);
        let others: String = templates().skip(1).map(|(name, _)| format!(" --sink {name}")).collect();
        writer.line("");
        writer.comment(&format!("More sinks: `deltafan init --stdout{others}` prints their tables."));
    }
    let mut names = BTreeSet::new();
    for flag in flags {
        let sink = Sink::parse(flag)?;
        if !names.insert(sink.name) {
            let name = sink.name;
            return Err(ConfigError::new(format!("two sinks are named {name}; give each its own, as --sink NAME=URL")));
        }
        sink.write(writer, pipeline);
    }
    Ok(())
}

impl<'a> Sink<'a> {
    /// No error repeats the flag, which may hold a password.
    fn parse(flag: &'a str) -> Result<Self, ConfigError> {
        let named = flag.split_once('=').filter(|(name, _)| !name.contains("://"));
        let target = named.map_or(flag, |(_, target)| target).trim();
        let scheme = target.split_once("://").map(|(scheme, _)| scheme);
        let word = scheme.unwrap_or(target).to_ascii_lowercase();
        let is_meant = |(name, template): &(&str, &Template)| match scheme {
            Some(_) => template.schemes.contains(&word.as_str()),
            None => *name == word || template.aliases.contains(&word.as_str()),
        };
        let (r#type, template) = templates().find(is_meant).ok_or_else(unknown_type)?;
        let name = named.map_or(template.sink_name, |(name, _)| name);
        // It also becomes part of a table's header and of variables' names.
        crate::config::check_sink_name(name).map_err(|why| ConfigError::new(format!("--sink: {why}")))?;
        Ok(Self { name, r#type, template, url: scheme.map(|_| target) })
    }

    fn write(&self, writer: &mut ConfigWriter, pipeline: &str) {
        let Template { purpose, example_url: example, url_may_grant_access, lines, .. } = *self.template;
        let prefix = self.name.to_ascii_uppercase();
        // A shell has no variables whose names begin with a digit.
        let prefix = if prefix.starts_with(|c: char| c.is_ascii_digit()) { format!("SINK_{prefix}") } else { prefix };
        writer.table(&format!("sinks.{}", self.name));
        writer.comment(purpose);
        writer.set("type", self.r#type);
        let meaning = format!("the URL of the sink {}", self.name);
        if url_may_grant_access && self.url.is_some() {
            writer.comment(&format!("Where knowing the URL is enough to call it, keep it in ${{{prefix}_URL}}."));
        }
        writer.set_url(self.url, Variable { name: format!("{prefix}_URL"), meaning, example });
        let (pipeline, qualified) = (quoted(pipeline), quoted(&format!("{pipeline}.{}", self.name)));
        for line in lines {
            let line = line.replace("<SINK>", &prefix).replace("<pipeline.sink>", &qualified);
            writer.line(&line.replace("<pipeline>", &pipeline));
        }
    }
}

fn unknown_type() -> ConfigError {
    let names: Vec<_> = templates().map(|(name, _)| name).collect();
    let mut schemes: Vec<_> = templates().filter_map(|(_, it)| Some(format!("{}://", it.schemes.first()?))).collect();
    let last = schemes.pop().unwrap_or_default();
    ConfigError::new(format!(
        "--sink takes {}, or a URL that begins with {} or {last}, with NAME= in front if you like",
        names.join(", "),
        schemes.join(", ")
    ))
}
