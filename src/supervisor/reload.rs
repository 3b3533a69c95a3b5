//! Loads the configuration again, on request or when one of its files changes, and replaces the sinks that differ.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Failure;
use deltafan_engine::delivery::Incident;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tracing::{error, info};

use super::workers::Workers;
use super::{Loaded, Startup, Supervisor};
use crate::config::{ConfigError, FileDigests, SinkConfig};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The sinks that a reload has touched.
#[derive(Default, Serialize)]
pub struct Reloaded {
    added: Vec<String>,
    removed: Vec<String>,
    replaced: Vec<String>,
}

type Reply = oneshot::Sender<Result<Reloaded, ConfigError>>;

pub struct Reloads {
    requests: mpsc::Sender<Reply>,
    inbox: Mutex<mpsc::Receiver<Reply>>,
    refusals: watch::Sender<Refusals>,
}

/// Why the last reload of each kind changed nothing.
#[derive(Default)]
struct Refusals {
    file: Option<Incident>,
    secrets: Option<Incident>,
}

#[derive(Clone, Copy)]
enum Scope {
    File,
    /// Only what the loaded file refers to is read again, so an edit that nobody has asked for is not taken along.
    Secrets,
}

/// Sees a change only once the files have stood still for a poll, since they may be half written.
#[derive(Default)]
struct FileWatch(FileDigests);

impl FileWatch {
    fn is_due(&mut self, loaded: &FileDigests, was_refused: bool) -> bool {
        let before = std::mem::replace(&mut self.0, loaded.reread());
        self.0 == before && (was_refused || self.0 != *loaded)
    }
}

impl Default for Reloads {
    fn default() -> Self {
        let (requests, inbox) = mpsc::channel(1);
        Self { requests, inbox: Mutex::new(inbox), refusals: watch::Sender::default() }
    }
}

impl Reloads {
    /// Returns once the sinks that differ have stopped. It never does while the pipeline is ending.
    pub async fn request(&self) -> Result<Reloaded, ConfigError> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(reply).await.ok();
        answer.await.unwrap_or_else(|_| Err(ConfigError::new("the pipeline is ending")))
    }

    /// Why the process does not run what its files say.
    pub fn refusal(&self) -> Option<Incident> {
        let refusals = self.refusals.borrow();
        refusals.file.as_ref().or(refusals.secrets.as_ref()).cloned()
    }

    /// A refusal is tried again at each poll, and logged when it is news or somebody has asked.
    fn note(&self, scope: Scope, error: Option<&ConfigError>, is_requested: bool) {
        self.refusals.send_modify(|refusals| {
            let (known, what) = match scope {
                Scope::File => (&mut refusals.file, "the configuration"),
                Scope::Secrets => (&mut refusals.secrets, "a secret's changed file"),
            };
            let failure = error.map(|error| Failure::from(error.clone()));
            let is_news = known.as_ref().map(|it| &it.failure) != failure.as_ref();
            if let Some(error) = error.filter(|_| is_news || is_requested) {
                error!("{what} cannot be used, so what was loaded before still holds: {error}");
            }
            if is_news {
                *known = failure.map(|failure| Incident::new(&failure, None));
            }
        });
    }
}

impl Supervisor {
    /// Returns once every worker has stopped for a reload, with those to start instead. Before any has `started`,
    /// that is at the first reload.
    pub(super) async fn follow_reloads(&self, workers: &Workers, started: bool) -> Startup {
        let mut inbox = self.reloads.inbox.lock().await;
        let (mut file, mut secrets) = (FileWatch::default(), FileWatch::default());
        loop {
            let mut reply = tokio::time::timeout(POLL_INTERVAL, inbox.recv()).await.ok().flatten();
            let due = {
                let (loaded, refusals) = (self.loaded(), self.reloads.refusals.borrow());
                let has_changed = self.options.watch && file.is_due(loaded.loader.file(), refusals.file.is_some());
                [
                    (reply.is_some() || has_changed).then_some(Scope::File),
                    secrets.is_due(&loaded.secret_files(), refusals.secrets.is_some()).then_some(Scope::Secrets),
                ]
            };
            for scope in due.into_iter().flatten() {
                let (result, restart) = match self.reload(scope, workers, started).await {
                    Ok((reloaded, restart)) => (Ok(reloaded), restart),
                    Err(error) => (Err(error), None),
                };
                self.reloads.note(scope, result.as_ref().err(), reply.is_some());
                reply.take().map(|reply| reply.send(result));
                if let Some(startup) = restart {
                    return startup;
                }
            }
        }
    }

    /// A reload of the file fails before its first change, or not at all.
    async fn reload(
        &self,
        scope: Scope,
        workers: &Workers,
        started: bool,
    ) -> Result<(Reloaded, Option<Startup>), ConfigError> {
        let old = self.loaded();
        let loader = match scope {
            Scope::File => Arc::new(old.loader.reopen()?),
            Scope::Secrets => old.loader.clone(),
        };
        let factory = loader.load()?;
        if let Some(setting) = old.factory.config.setting_that_needs_restart(&factory.config) {
            return Err(ConfigError::new(format!("a change of {setting} needs a restart; restart, or take it back")));
        }
        let new = Arc::new(Loaded::new((loader, factory), &self.options.sinks, Some(&old))?);
        let is_restart = !started || !Arc::ptr_eq(&old.clients, &new.clients);
        // One sink's missing file must not keep the others from their new secrets.
        let checked = new.sinks().filter(|_| matches!(scope, Scope::Secrets) && !is_restart);
        let mut unusable: BTreeMap<_, _> =
            checked.filter_map(|(sink, _)| Some((sink.name.as_str(), new.factory.destination(sink).err()?))).collect();
        let is_kept = |name: &str| {
            let same = running(&old, name).zip(running(&new, name));
            unusable.contains_key(name) || (!is_restart && same.is_some_and(|(old, new)| old.has_same_settings(new)))
        };
        let made = new.workers(|sink| !is_kept(&sink.name))?;

        let (replaced, added) =
            made.iter().map(|it| it.worker.name.clone()).partition(|it| old.monitors.contains_key(it));
        let removed = old.monitors.keys().filter(|name| !new.monitors.contains_key(*name)).cloned().collect();
        // Each has committed its offsets before any new one starts, so two never write side by side.
        join_all(old.monitors.keys().filter(|name| !is_kept(name)).map(|name| workers.stop(name))).await;
        self.loaded.send_replace(new.clone());
        new.warn_of(&made);
        let reloaded = Reloaded { added, removed, replaced };
        if unusable.is_empty() || !made.is_empty() {
            reloaded.log(scope);
        }
        if is_restart {
            return Ok((reloaded, Some(Startup(made))));
        }
        if new.factory.config.subscription.implied != old.factory.config.subscription.implied {
            self.kafka.report(&self.list_topics(&new.clients).await);
        }
        made.into_iter().for_each(|worker| workers.start(worker));
        unusable.pop_first().map_or(Ok((reloaded, None)), |(_, error)| Err(error))
    }
}

fn running<'a>(loaded: &'a Loaded, name: &str) -> Option<&'a SinkConfig> {
    loaded.sinks().map(|(sink, _)| sink).find(|sink| sink.name == name)
}

impl Reloaded {
    fn log(&self, scope: Scope) {
        let [added, removed, replaced] =
            [&self.added, &self.removed, &self.replaced].map(|names| (!names.is_empty()).then(|| names.join(",")));
        match scope {
            Scope::File => info!(added, removed, replaced, "reloaded the configuration"),
            Scope::Secrets => info!(replaced, "took up the changed files of secrets"),
        }
    }
}
