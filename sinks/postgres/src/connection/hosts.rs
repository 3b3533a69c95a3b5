//! A URL with several hosts, of which the first suitable one is used, as libpq does it.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deltafan_core::{Class, Failure, Secret, Tls};
use sqlx::{Executor, PgConnection, Row};
use url::Url;

use super::endpoint::{Endpoint, malformed};
use super::no_answer;
use crate::classify::classify;
use crate::code;
use crate::warnings::Warnings;

const ATTRIBUTES: &str = "target_session_attrs";
/// The parameters that may have a value for each host.
const LISTS: [&str; 3] = ["host", "hostaddr", "port"];

const IS_READ_ONLY: &str = "SELECT current_setting('transaction_read_only')::bool";
const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";

/// A question to a server, and the answer that is wanted.
type Requirement = Option<(&'static str, bool)>;

pub struct Hosts {
    endpoints: Vec<Endpoint>,
    attributes: String,
    /// All hosts are tried against one before any is against the next.
    requirements: &'static [Requirement],
    /// The index of the one that was last connected to.
    current: AtomicUsize,
}

impl Hosts {
    pub fn new(url: &Secret, tls: &Tls) -> Result<Self, Failure> {
        let mut urls = split_authority(url.expose())?;
        if let [only] = &urls[..] {
            urls = split_parameters(only)?;
        }
        let given = urls.first().and_then(|url| url.query_pairs().filter(|(key, _)| key == ATTRIBUTES).last());
        let attributes = given.map_or("any".into(), |(_, value)| value.into_owned());
        let requirements: &[Requirement] = match attributes.as_str() {
            "any" => &[None],
            "read-write" => &[Some((IS_READ_ONLY, false))],
            "read-only" => &[Some((IS_READ_ONLY, true))],
            "primary" => &[Some((IS_STANDBY, false))],
            "standby" => &[Some((IS_STANDBY, true))],
            "prefer-standby" => &[Some((IS_STANDBY, true)), None],
            _ => {
                return Err(Failure::blocked(code::CONFIG, format!("the url's {ATTRIBUTES} is not known"))
                    .with_fix("write any, read-write, read-only, primary, standby or prefer-standby"));
            }
        };
        let endpoint = |url: &Url| Endpoint::new(with_parameters(url, &[(ATTRIBUTES, None)]), tls);
        let endpoints = urls.iter().map(endpoint).collect::<Result<_, _>>()?;
        Ok(Self { endpoints, attributes, requirements, current: AtomicUsize::new(0) })
    }

    /// Each host is given `timeout`. One that refuses the login ends the search.
    pub async fn connect(&self, timeout: Duration, warnings: &Warnings) -> Result<PgConnection, Failure> {
        let mut outages = Vec::new();
        for requirement in self.requirements {
            outages.clear();
            for (index, endpoint) in self.endpoints.iter().enumerate() {
                let attempt = tokio::time::timeout(timeout, self.try_host(endpoint, *requirement, warnings));
                match attempt.await.unwrap_or_else(|_| Err(no_answer(timeout))) {
                    Ok(connection) => {
                        self.current.store(index, Ordering::Relaxed);
                        return Ok(connection);
                    }
                    Err(failure) if failure.class == Class::Outage => outages.push(failure),
                    Err(failure) => return Err(failure),
                }
            }
        }
        let each = (1..).zip(&outages).map(|(number, failure)| format!("host {number}: {}", failure.message));
        let all = (outages.len() > 1).then(|| Vec::from_iter(each).join("; "));
        let last = outages.pop().unwrap_or_else(malformed);
        Err(Failure { message: all.unwrap_or(last.message), ..last })
    }

    async fn try_host(
        &self,
        endpoint: &Endpoint,
        requirement: Requirement,
        warnings: &Warnings,
    ) -> Result<PgConnection, Failure> {
        let mut connection = endpoint.connect(warnings).await?;
        let Some((question, wanted)) = requirement else { return Ok(connection) };
        let answer = connection.fetch_one(sqlx::raw_sql(question)).await.and_then(|row| row.try_get::<bool, _>(0));
        if answer.map_err(classify)? != wanted {
            let message = format!("the server is not what {ATTRIBUTES}={} asks for", self.attributes);
            return Err(Failure::outage(code::READ_ONLY, message));
        }
        Ok(connection)
    }

    /// Points a client of libpq's at the host that was last connected to.
    pub fn configure(&self, command: &mut Command) {
        self.endpoints.get(self.current.load(Ordering::Relaxed)).inspect(|endpoint| endpoint.configure(command));
    }
}

/// One URL for each host of `user@one:5432,other:5433`.
fn split_authority(url: &str) -> Result<Vec<Url>, Failure> {
    let start = url.find("://").ok_or_else(malformed)? + "://".len();
    let end = url[start..].find(['/', '?']).map_or(url.len(), |length| start + length);
    let start = url[start..end].rfind('@').map_or(start, |length| start + length + 1);
    let with_host = |host| Url::parse(&format!("{}{host}{}", &url[..start], &url[end..])).map_err(|_| malformed());
    url[start..end].split(',').map(with_host).collect()
}

/// One URL for each host of `?host=one,other&port=5432,5433`. A single value holds for all.
fn split_parameters(url: &Url) -> Result<Vec<Url>, Failure> {
    let lists = url.query_pairs().filter(|(key, value)| LISTS.contains(&&**key) && value.contains(','));
    let lists: Vec<_> = lists.map(|(key, value)| (key, Vec::from_iter(value.split(',').map(str::to_owned)))).collect();
    let count = lists.first().map_or(1, |(_, values)| values.len());
    if lists.iter().any(|(_, values)| values.len() != count) {
        return Err(Failure::blocked(code::CONFIG, "the url lists different numbers of hosts and ports")
            .with_fix("give one port for all hosts, or one for each"));
    }
    let of_host = |index: usize| Vec::from_iter(lists.iter().map(|(key, values)| (&**key, Some(&*values[index]))));
    Ok((0..count).map(|index| with_parameters(url, &of_host(index))).collect())
}

/// Sets parameters, or removes those without a value.
pub fn with_parameters(url: &Url, changes: &[(&str, Option<&str>)]) -> Url {
    let kept = url.query_pairs().filter(|(key, _)| changes.iter().all(|(name, _)| name != key));
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(kept).extend_pairs(changes.iter().filter_map(|(name, value)| Some((name, (*value)?))));
    let mut url = url.clone();
    // libpq does not read a plus as a space.
    url.set_query(Some(query.finish().replace('+', "%20").as_str()).filter(|query| !query.is_empty()));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_a_url_of_its_own() {
        let texts = |urls: Result<Vec<Url>, Failure>| Vec::from_iter(urls.unwrap().iter().map(Url::to_string));
        assert_eq!(
            texts(split_authority("postgres://u:a,b@one:1,[::1]:2,three/db?options=a,b")),
            ["one:1", "[::1]:2", "three"].map(|host| format!("postgres://u:a,b@{host}/db?options=a,b"))
        );
        assert_eq!(
            texts(split_parameters(&"postgres:///db?host=a,b&port=7".parse().unwrap())),
            ["postgres:///db?port=7&host=a", "postgres:///db?port=7&host=b"]
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in [
            "hunter2",
            "mysql://u:hunter2@h/d",
            "postgres://u:hunter2@h:port/d",
            "postgres://u:hunter2@h,i:port/d",
            "postgres://u:hunter2@h/d?host=a,b&port=1,2,3",
            "postgres://u@h/d?sslmode=hunter2",
            "postgres://u@h/d?sslpassword=hunter2",
            "postgres://u@h/d?target_session_attrs=hunter2",
        ] {
            let failure = Hosts::new(&url.into(), &Tls::default()).err().unwrap();
            assert!(!failure.to_string().contains("hunter2") && failure.detail.is_none(), "{url}");
        }
    }
}
