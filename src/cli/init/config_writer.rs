//! A configuration being written, in which whatever comes from outside stays text.

use deltafan_core::Finding;
use serde::Serialize;

use crate::config::{Config, ConfigError, Document};
use crate::factory::Loader;
use crate::handler::Handlers;
use crate::logging::Printable;

#[derive(Default)]
pub struct ConfigWriter {
    pub text: String,
    /// Those that have to be set before it loads.
    pub variables: Vec<Variable>,
    pub warnings: Vec<Finding>,
    /// Whether it says where Kafka is, and does not merely guess.
    pub names_brokers: bool,
}

#[derive(Serialize)]
pub struct Variable {
    pub name: String,
    pub meaning: String,
    /// A value of the right form, with which the configuration is tried.
    #[serde(skip)]
    pub example: &'static str,
}

impl ConfigWriter {
    /// For text of our own.
    pub fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    pub fn comment(&mut self, text: &str) {
        self.line(&format!("# {}", Printable(text)));
    }

    pub fn table(&mut self, path: &str) {
        self.line(&format!("\n[{path}]"));
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.line(&format!("{} = {}", toml_edit::Key::new(key), quoted(value)));
    }

    pub fn set_list(&mut self, key: &str, values: &[String]) {
        let values: Vec<_> = values.iter().map(|value| quoted(value)).collect();
        match values.join(", ") {
            short if short.len() <= 100 => self.line(&format!("{key} = [{short}]")),
            _ => self.line(&format!("{key} = [\n  {},\n]", values.join(",\n  "))),
        }
    }

    pub fn set_variable(&mut self, key: &str, variable: Variable) {
        self.line(&format!("{key} = \"${{{}}}\"", variable.name));
        self.variables.push(variable);
    }

    /// Writes the URL itself if there is one and it holds no secret.
    pub fn set_url(&mut self, url: Option<&str>, mut variable: Variable) {
        match url {
            Some(url) if !may_hold_a_secret(url) => return self.set("url", url),
            Some(_) => variable.meaning.push_str("; it may hold a secret, so it is not in the file"),
            None => variable.meaning = format!("{}, such as {}", variable.meaning, variable.example),
        }
        self.set_variable("url", variable);
    }

    /// Loads it as `run` would.
    pub fn validate(&self) -> Result<Config, ConfigError> {
        let examples = self.variables.iter().map(|variable| (variable.name.clone(), variable.example.to_owned()));
        let load = || {
            let document = Document::parse("init".as_ref(), &self.text, examples.collect())?;
            let factory = Loader::new(document, Handlers::default()).load()?;
            factory.config.sinks.iter().try_for_each(|sink| factory.destination(sink).map(drop))?;
            Ok(factory.config)
        };
        // A line's number would mean nothing to someone who has no file yet.
        load().map_err(|error: ConfigError| {
            let error = error.to_string();
            let problem = error.split_once(": ").map_or(error.as_str(), |(_place, problem)| problem);
            ConfigError::new(format!("the configuration would not load: {problem}"))
        })
    }
}

pub fn quoted(text: &str) -> String {
    toml_edit::Value::from(text.replace("${", "$${")).to_string()
}

/// It goes by the text, since a password with a `/` or a `#` in it makes a URL parse as something else.
fn may_hold_a_secret(url: &str) -> bool {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let user = rest.rsplit_once('@').map(|(user, _)| user);
    if !scheme.to_ascii_lowercase().starts_with("http") {
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        return user.is_some_and(|user| user.contains(':')) || query.to_ascii_lowercase().contains("password");
    }
    // Receivers take tokens as the user, in the query, and as a part of the path.
    let is_token = |part: &str| part.len() >= 16 && part.chars().any(|c| c.is_ascii_digit() || c.is_ascii_uppercase());
    user.is_some() || rest.contains(['?', '#']) || rest.split('/').skip(1).any(is_token)
}
