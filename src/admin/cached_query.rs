//! Queries Kafka on behalf of requests, and caches the answer.
//!
//! However many there are, one query runs at a time, and none while nobody asks. A request never waits long: an
//! operator needs the rest of the answer most when Kafka is away.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use deltafan_core::Failure;
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// An answer this young is not asked for again.
const FRESH: Duration = Duration::from_secs(1);
/// After waiting this long, a request makes do with the answer before.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// That one would mislead if it were older than this. It spans one interval of the slowest usual scrape.
const STALE: Duration = Duration::from_secs(90);

pub const STILL_COUNTING: &str = "still_counting";

/// It is opened anew after a failure, and once it is outdated.
pub trait Query: Sized + Send + 'static {
    type Context: Send + Sync + 'static;
    type Answer: Clone + Send + Sync + 'static;

    fn open(context: &Self::Context) -> Result<Self, Failure>;

    fn is_outdated(&self, _context: &Self::Context) -> bool {
        false
    }

    fn run(&mut self, context: &Self::Context) -> impl Future<Output = Result<Self::Answer, Failure>> + Send;
}

pub struct CachedQuery<T> {
    wanted: Arc<Notify>,
    latest: watch::Receiver<Option<CachedAnswer<T>>>,
    /// When we last changed what the query reads.
    invalidated_at: Mutex<Instant>,
}

struct CachedAnswer<T> {
    started_at: Instant,
    answer: Result<T, Failure>,
}

impl<T: Clone + Send + Sync + 'static> CachedQuery<T> {
    pub fn start<S: Query<Answer = T>>(context: S::Context, closed: &CancellationToken) -> Self {
        let (wanted, (answers, latest)) = (Arc::new(Notify::new()), watch::channel(None));
        tokio::spawn(closed.clone().run_until_cancelled_owned(serve_requests::<S>(context, wanted.clone(), answers)));
        Self { wanted, latest, invalidated_at: Mutex::new(Instant::now()) }
    }

    pub async fn get(&self) -> Result<T, Failure> {
        let (now, invalidated_at) =
            (Instant::now(), *self.invalidated_at.lock().unwrap_or_else(PoisonError::into_inner));
        let is_within = |cached: &CachedAnswer<T>, age| {
            cached.started_at >= invalidated_at && now.saturating_duration_since(cached.started_at) <= age
        };
        let mut latest = self.latest.clone();
        let fresh = latest.wait_for(|cached| {
            let is_fresh = cached.as_ref().is_some_and(|it| is_within(it, FRESH));
            if !is_fresh {
                self.wanted.notify_one();
            }
            is_fresh
        });
        timeout(MAX_WAIT, fresh).await.ok();
        match self.latest.borrow().as_ref().filter(|cached| is_within(cached, STALE)) {
            Some(cached) => cached.answer.clone(),
            None => Err(Failure::outage(STILL_COUNTING, "this is still being read from Kafka")
                .with_fix("ask again in a moment")),
        }
    }

    /// Makes the next request wait for an answer that is newer than this call.
    pub fn invalidate(&self) {
        *self.invalidated_at.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

async fn serve_requests<S: Query>(
    context: S::Context,
    wanted: Arc<Notify>,
    answers: watch::Sender<Option<CachedAnswer<S::Answer>>>,
) {
    let mut kept: Option<S> = None;
    loop {
        wanted.notified().await;
        let started_at = Instant::now();
        let run = async {
            let mut query = kept.take().filter(|it| !it.is_outdated(&context)).map_or_else(|| S::open(&context), Ok)?;
            let answer = query.run(&context).await?;
            kept = Some(query);
            Ok(answer)
        };
        let answer = run.await;
        // Those who came meanwhile ask again if this answer is too old for them.
        wanted.notified().now_or_never();
        answers.send_replace(Some(CachedAnswer { started_at, answer }));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use tokio::time::sleep;

    use super::*;

    /// Answers with how often it has been asked, after as many milliseconds as its context says.
    struct Counter(u32);

    impl Query for Counter {
        type Context = Arc<AtomicU64>;
        type Answer = u32;

        fn open(_: &Self::Context) -> Result<Self, Failure> {
            Ok(Self(0))
        }

        async fn run(&mut self, delay: &Self::Context) -> Result<u32, Failure> {
            sleep(Duration::from_millis(delay.load(Ordering::Relaxed))).await;
            self.0 += 1;
            Ok(self.0)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn requests_share_an_answer_until_it_is_old_or_invalidated() {
        let closed = CancellationToken::new();
        let cache = CachedQuery::start::<Counter>(Arc::new(10.into()), &closed);
        let get = async || {
            sleep(Duration::from_millis(1)).await;
            cache.get().await.unwrap()
        };
        assert_eq!(tokio::join!(get(), get(), get()), (1, 1, 1));
        assert_eq!(get().await, 1);
        cache.invalidate();
        assert_eq!(get().await, 2);
        sleep(STALE).await;
        assert_eq!(get().await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_query_holds_no_request_up_and_leaves_no_stale_answer() {
        let (delay, closed) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
        let cache = CachedQuery::start::<Counter>(delay.clone(), &closed);
        assert_eq!(cache.get().await, Ok(1));
        delay.store(3_600_000, Ordering::Relaxed);
        sleep(2 * FRESH).await;
        let began = Instant::now();
        assert_eq!(cache.get().await, Ok(1));
        assert_eq!(began.elapsed(), MAX_WAIT);
        sleep(STALE).await;
        assert_eq!(cache.get().await.unwrap_err().code, STILL_COUNTING);
    }

    #[tokio::test(start_paused = true)]
    async fn an_invalidated_answer_is_never_given() {
        let (delay, closed) = (Arc::new(AtomicU64::new(1)), CancellationToken::new());
        let cache = CachedQuery::start::<Counter>(delay.clone(), &closed);
        assert_eq!(cache.get().await, Ok(1));
        delay.store(3_000, Ordering::Relaxed);
        cache.invalidate();
        assert_eq!(cache.get().await.unwrap_err().code, STILL_COUNTING);
        assert_eq!(cache.get().await, Ok(2));
    }
}
