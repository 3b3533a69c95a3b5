//! Opens one level of a JSON array or object, and stops at a limit before the memory is taken.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::datum::Datum;
use super::error::DecodeError;

pub type Member<'a> = (Cow<'a, str>, Datum<'a>);

pub fn items(json: &str, limit: usize) -> Result<Vec<Datum<'_>>, DecodeError> {
    let mut parts = Parts { found: Vec::new(), limit, problem: None };
    let mut input = serde_json::Deserializer::from_str(json);
    let outcome = input.deserialize_seq(&mut parts).and_then(|()| input.end());
    parts.finish(outcome)
}

pub fn members(json: &str, limit: usize) -> Result<Vec<Member<'_>>, DecodeError> {
    let mut parts = Parts { found: Vec::with_capacity(16), limit, problem: None };
    let mut input = serde_json::Deserializer::from_str(json);
    let outcome = input.deserialize_map(&mut parts).and_then(|()| input.end());
    parts.finish(outcome)
}

struct Parts<T> {
    found: Vec<T>,
    limit: usize,
    /// Why reading was stopped, which serde's error cannot carry.
    problem: Option<DecodeError>,
}

impl<T> Parts<T> {
    fn push<E: serde::de::Error>(&mut self, part: Result<T, DecodeError>) -> Result<(), E> {
        self.problem = Some(match part {
            Ok(part) if self.found.len() < self.limit => {
                self.found.push(part);
                return Ok(());
            }
            Ok(_) => DecodeError::new(format!("it has more items than the limit of {}", self.limit)),
            Err(problem) => problem,
        });
        Err(E::custom("stopped"))
    }

    fn finish(self, outcome: serde_json::Result<()>) -> Result<Vec<T>, DecodeError> {
        outcome.map(|()| self.found).map_err(|error| self.problem.unwrap_or_else(|| DecodeError::not_json(&error)))
    }
}

impl<'de> Visitor<'de> for &mut Parts<Datum<'de>> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        while let Some(raw) = items.next_element()? {
            self.push(Datum::from_json(raw))?;
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Parts<Member<'de>> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), raw)) = members.next_entry()? {
            self.push(Datum::from_json(raw).map(|datum| (name, datum)))?;
        }
        Ok(())
    }
}
