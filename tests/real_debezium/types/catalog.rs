//! Reads `fixtures/types/edges.txt`, whose header explains it.

pub struct Type {
    pub name: &'static str,
    pub edges: Vec<Edge>,
}

pub struct Edge {
    pub value: &'static str,
    /// Each is a condition and an outcome.
    rules: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Value(&'static str),
    Null,
    Letter,
}

pub fn types() -> Vec<Type> {
    let mut types = Vec::<Type>::new();
    for line in include_str!("../../fixtures/types/edges.txt").lines() {
        if let Some(edge) = line.strip_prefix("  ") {
            let mut parts = edge.split(" | ");
            let value = parts.next().filter(|value| *value != "''").unwrap_or_default();
            let rules = parts.map(|rule| rule.split_once(" => ").unwrap()).collect();
            types.last_mut().unwrap().edges.push(Edge { value, rules });
        } else if !line.is_empty() && !line.starts_with('#') {
            types.push(Type { name: line, edges: Vec::new() });
        }
    }
    types
}

impl Edge {
    pub fn outcome(&self, tags: &[&str]) -> Outcome {
        let holds = |all: &str| all.split('+').all(|tag| tag == "always" || tags.contains(&tag));
        match self.rules.iter().find(|(condition, _)| condition.split(',').any(holds)) {
            None => Outcome::Value(self.value),
            Some((_, "NULL")) => Outcome::Null,
            Some((_, "letter")) => Outcome::Letter,
            Some((_, other)) => Outcome::Value(other),
        }
    }

    /// Whether it reaches a replica as it is, both in a snapshot and in the stream.
    pub fn is_exact(&self, tags: &[&str]) -> bool {
        ["snapshot", "stream"]
            .iter()
            .all(|phase| self.outcome(&[tags, &[phase]].concat()) == Outcome::Value(self.value))
    }
}
