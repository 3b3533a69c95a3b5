//! The configuration file, parsed and overlaid with the environment.

use std::path::{Path, PathBuf};

use figment::providers::{Format, Toml};
use figment::value::Dict;

use super::error::{ConfigError, ConfigLocation, Key, Problem};
use super::{Config, Environment, FileDigests};

/// It is read once. The files that its strings refer to are read at each [`load`](Self::load).
pub struct Document {
    path: PathBuf,
    text: String,
    /// What the file held when it was opened.
    pub file: FileDigests,
    pub(super) table: Dict,
    pub(super) environment: Environment,
    /// The sinks for which the program has a handler.
    pub(super) handler_names: Vec<String>,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let refuse = |why: String| ConfigError::new(format!("cannot read {}: {why}", path.display()));
        let mut file = FileDigests::default();
        file.add(path);
        let bytes = std::fs::read(path).map_err(|error| refuse(format!("{error}; name the file with --config")))?;
        // UTF-16 without a byte-order mark is valid UTF-8 too, but full of NULs.
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| refuse("it is not UTF-8; save it with that encoding".into()))?;
        Ok(Self { file, ..Self::parse(path, &text, Environment::of_process())? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn parse(path: &Path, text: &str, environment: Environment) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        // The parser's own rendering quotes the line, which may hold a secret.
        let mut table: Dict = Toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = line_at(text, start);
            let why = match text.get(start..).and_then(|rest| rest.chars().next()) {
                Some('\r') if !text.contains("\r\n") => "its lines end in CR alone; save it with LF or CRLF".to_owned(),
                // Word processors and web pages bring these in, and they look like spaces and quotes.
                Some(odd) if !odd.is_ascii() && !odd.is_alphanumeric() => {
                    format!("the character U+{:04X} is not a plain space or quote; type it again", u32::from(odd))
                }
                _ => error.message().trim().replace('\n', "; "),
            };
            ConfigError::new(format!("{}:{line}: not valid TOML: {why}", path.display()))
        })?;
        environment.overlay(&mut table);
        let (file, handler_names) = Default::default();
        Ok(Self { path: path.into(), text: text.into(), file, table, environment, handler_names })
    }

    /// Makes it a mistake if one of these sinks is missing, or of a type that would not call its handler.
    pub fn with_handler_names<'a>(self, names: impl Iterator<Item = &'a str>) -> Self {
        Self { handler_names: names.map(Into::into).collect(), ..self }
    }

    pub fn load(&self) -> Result<Config, ConfigError> {
        let config = Config::read(self).map_err(|problem| self.error(&problem))?;
        // The handler would never be called, and nobody told.
        if let Some(name) = self.handler_names.iter().find(|name| config.sink(name).is_err()) {
            let key = Key::default().child("sinks").child(name);
            return Err(
                self.error(&key.problem("the program has this handler; add the table, with type = \"handler\""))
            );
        }
        Ok(config)
    }

    pub(super) fn error(&self, problem: &Problem) -> ConfigError {
        self.place(&problem.key).error(&problem.message)
    }

    pub(super) fn place(&self, key: &Key) -> ConfigLocation {
        let path = key.parts();
        let place = match (self.environment.variable_for(path), self.line_of(path)) {
            (Some(variable), _) => format!("the variable {variable}"),
            (None, Some(line)) => format!("{}:{line}", self.path.display()),
            (None, None) => self.path.display().to_string(),
        };
        ConfigLocation(format!("{place}: {key}"))
    }

    /// The line of a key, or of the innermost table around it that the file has.
    fn line_of(&self, path: &[String]) -> Option<usize> {
        let document = toml_edit::ImDocument::parse(self.text.as_str()).ok()?;
        let (mut item, mut start) = (document.as_item(), None);
        for part in path {
            let member = item.as_table_like().and_then(|table| table.get_key_value(part));
            let element = || part.parse::<usize>().ok().and_then(|index| item.get(index));
            (item, start) = match (member, element()) {
                (Some((key, inner)), _) => (inner, key.span().map(|span| span.start).or(start)),
                (None, Some(inner)) => (inner, inner.span().map(|span| span.start).or(start)),
                (None, None) => break,
            };
        }
        start.map(|start| line_at(&self.text, start))
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
