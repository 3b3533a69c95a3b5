//! SASL's OAUTHBEARER: keeps every client supplied with a token.
//!
//! librdkafka asks for a token only while a client is polled, and many of ours are not. So one thread fetches each
//! token, and hands it to all of them.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use deltafan_core::{Failure, Secret, code};
use tracing::{info, warn};

const MIN_DELAY: Duration = Duration::from_millis(250);
/// Of the delay between tries, which so comes to four seconds.
const MAX_DOUBLINGS: u32 = 4;
/// For so long after a token has come late, a refusal may be that of the expired one before it.
const LATE_REFUSALS: Duration = Duration::from_secs(10);

#[async_trait]
pub trait TokenProvider: Send + Sync {
    /// A new token.
    async fn token(&self) -> Result<AccessToken, Failure>;
}

pub struct AccessToken {
    pub value: Secret,
    pub expires_at: SystemTime,
    /// SASL's extensions, such as Confluent Cloud's `logicalCluster`.
    pub extensions: Vec<(String, String)>,
}

/// A client of librdkafka.
pub trait TakesTokens: Send + Sync + 'static {
    /// The error is librdkafka's reason to refuse it.
    fn set_token(&self, token: &AccessToken) -> Result<(), String>;
}

/// It does nothing until its first client is made.
pub struct Login {
    provider: Box<dyn TokenProvider>,
    started: Once,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    clients: Vec<Weak<dyn TakesTokens>>,
    token: Option<AccessToken>,
    /// Of the last try, if that failed.
    failure: Option<Failure>,
    failures_in_a_row: u32,
    /// When a token last replaced one that had expired.
    late_at: Option<Instant>,
}

impl Login {
    pub fn new(provider: impl TokenProvider + 'static) -> Arc<Self> {
        Arc::new(Self { provider: Box::new(provider), started: Once::new(), state: Mutex::default() })
    }

    pub(super) fn add(self: &Arc<Self>, client: &Arc<impl TakesTokens>) {
        let mut state = self.state();
        // Whatever is wrong with the token was found when it came.
        state.token.iter().for_each(|token| drop(client.set_token(token)));
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(client) as _);
        self.started.call_once(|| {
            let login = Arc::downgrade(self);
            std::thread::spawn(move || renew_until_dropped(&login));
        });
    }

    /// Without a valid token the brokers refuse us or never hear of us, and the fault is the provider's.
    pub(super) fn explain(&self, failure: Failure, doing: &str) -> Failure {
        let state = self.state();
        let is_valid = state.token.as_ref().is_some_and(|token| token.expires_at > SystemTime::now() + MIN_DELAY);
        let has_lapsed = !is_valid || state.late_at.is_some_and(|at| at.elapsed() < LATE_REFUSALS);
        match (failure.code, &state.failure) {
            (code::CREDENTIALS | "kafka_unavailable", Some(cause)) if !is_valid => {
                Failure { message: format!("cannot {doing} without a token: {}", cause.message), ..cause.clone() }
            }
            (code::CREDENTIALS, _) if has_lapsed => {
                Failure::outage("kafka_unavailable", format!("cannot {doing}: the login's token had expired"))
            }
            _ => failure,
        }
    }

    /// Takes the result of a fetch, and says how long to wait before the next.
    fn store(&self, fetched: Result<AccessToken, Failure>) -> Duration {
        let mut state = self.state();
        // They are dropped after the lock, since closing one may wait for the brokers.
        let clients: Vec<_> = state.clients.iter().filter_map(Weak::upgrade).collect();
        let handed_out = fetched.and_then(|token| {
            clients.iter().try_for_each(|client| client.set_token(&token)).map(|()| token).map_err(|reason| {
                Failure::blocked(code::CREDENTIALS, format!("librdkafka refuses the token: {reason}"))
                    .with_fix("check sasl.oauthbearer.extensions, and this host's clock")
            })
        });
        let delay = match handed_out {
            Ok(token) => {
                let now = SystemTime::now();
                let lifetime = token.expires_at.duration_since(now).unwrap_or_default();
                if state.token.replace(token).is_some_and(|old| old.expires_at <= now + MIN_DELAY) {
                    state.late_at = Some(Instant::now());
                }
                state.failures_in_a_row = 0;
                state.failure.take().inspect(|_| info!("got a token for Kafka again"));
                // The other half is left for an outage of the provider.
                (lifetime / 2).max(MIN_DELAY)
            }
            Err(failure) => {
                if state.failure.as_ref() != Some(&failure) {
                    warn!(code = failure.code, fix = failure.fix, "cannot get a token for Kafka: {}", failure.message);
                }
                let backoff = MIN_DELAY * (1 << state.failures_in_a_row.min(MAX_DOUBLINGS));
                state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
                backoff.max(state.failure.insert(failure).retry_after.unwrap_or_default())
            }
        };
        drop(state);
        delay
    }

    /// Nothing here is left half changed by a panic.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It has a runtime of its own, since clients are also made where there is none.
fn renew_until_dropped(login: &Weak<Login>) {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return warn!("cannot start to fetch tokens for Kafka");
    };
    runtime.block_on(async {
        while let Some(login) = login.upgrade() {
            let delay = login.store(login.provider.token().await);
            drop(login);
            tokio::time::sleep(delay).await;
        }
    });
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
