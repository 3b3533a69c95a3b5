//! Asks Kafka something on behalf of requests.
//!
//! However many there are, one question is out at a time, and none while nobody asks. A request never waits long: an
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
const PATIENCE: Duration = Duration::from_secs(2);
/// That one would mislead if it were older than this. It spans one interval of the slowest usual scrape.
const STALE: Duration = Duration::from_secs(90);

pub const STILL_COUNTING: &str = "still_counting";

/// It is opened anew after a failure, and so picks up a rotated secret.
pub trait Source: Sized + Send + 'static {
    type Origin: Send + Sync + 'static;
    type Answer: Clone + Send + Sync + 'static;

    fn open(origin: &Self::Origin) -> Result<Self, Failure>;

    fn ask(&mut self, origin: &Self::Origin) -> impl Future<Output = Result<Self::Answer, Failure>> + Send;
}

pub struct Lookout<T> {
    wanted: Arc<Notify>,
    latest: watch::Receiver<Option<Reading<T>>>,
    /// When we last changed what the question is about.
    outdated_at: Mutex<Instant>,
}

struct Reading<T> {
    asked_at: Instant,
    answer: Result<T, Failure>,
}

impl<T: Clone + Send + Sync + 'static> Lookout<T> {
    pub fn start<S: Source<Answer = T>>(origin: S::Origin, closed: &CancellationToken) -> Self {
        let (wanted, (readings, latest)) = (Arc::new(Notify::new()), watch::channel(None));
        tokio::spawn(closed.clone().run_until_cancelled_owned(keep_watch::<S>(origin, wanted.clone(), readings)));
        Self { wanted, latest, outdated_at: Mutex::new(Instant::now()) }
    }

    pub async fn look(&self) -> Result<T, Failure> {
        let (now, outdated_at) = (Instant::now(), *self.outdated_at.lock().unwrap_or_else(PoisonError::into_inner));
        let is_within = |reading: &Reading<T>, age| {
            reading.asked_at >= outdated_at && now.saturating_duration_since(reading.asked_at) <= age
        };
        let mut latest = self.latest.clone();
        let fresh = latest.wait_for(|reading| {
            let is_fresh = reading.as_ref().is_some_and(|it| is_within(it, FRESH));
            if !is_fresh {
                self.wanted.notify_one();
            }
            is_fresh
        });
        timeout(PATIENCE, fresh).await.ok();
        match self.latest.borrow().as_ref().filter(|reading| is_within(reading, STALE)) {
            Some(reading) => reading.answer.clone(),
            None => Err(Failure::outage(STILL_COUNTING, "this is still being read from Kafka")
                .with_fix("ask again in a moment")),
        }
    }

    /// Makes the next request wait for an answer that is newer than this call.
    pub fn outdate(&self) {
        *self.outdated_at.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

async fn keep_watch<S: Source>(
    origin: S::Origin,
    wanted: Arc<Notify>,
    readings: watch::Sender<Option<Reading<S::Answer>>>,
) {
    let mut kept = None;
    loop {
        wanted.notified().await;
        let asked_at = Instant::now();
        let ask = async {
            let mut source = kept.take().map_or_else(|| S::open(&origin), Ok)?;
            let answer = source.ask(&origin).await?;
            kept = Some(source);
            Ok(answer)
        };
        let answer = ask.await;
        // Those who came meanwhile ask again if this answer is too old for them.
        wanted.notified().now_or_never();
        readings.send_replace(Some(Reading { asked_at, answer }));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use tokio::time::sleep;

    use super::*;

    /// Answers with how often it has been asked, after as many milliseconds as its origin says.
    struct Counter(u32);

    impl Source for Counter {
        type Origin = Arc<AtomicU64>;
        type Answer = u32;

        fn open(_: &Self::Origin) -> Result<Self, Failure> {
            Ok(Self(0))
        }

        async fn ask(&mut self, delay: &Self::Origin) -> Result<u32, Failure> {
            sleep(Duration::from_millis(delay.load(Ordering::Relaxed))).await;
            self.0 += 1;
            Ok(self.0)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn requests_share_an_answer_until_it_is_old_or_outdated() {
        let closed = CancellationToken::new();
        let lookout = Lookout::start::<Counter>(Arc::new(10.into()), &closed);
        let look = async || {
            sleep(Duration::from_millis(1)).await;
            lookout.look().await.unwrap()
        };
        assert_eq!(tokio::join!(look(), look(), look()), (1, 1, 1));
        assert_eq!(look().await, 1);
        lookout.outdate();
        assert_eq!(look().await, 2);
        sleep(STALE).await;
        assert_eq!(look().await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_source_holds_no_request_up_and_leaves_no_stale_answer() {
        let (delay, closed) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
        let lookout = Lookout::start::<Counter>(delay.clone(), &closed);
        assert_eq!(lookout.look().await, Ok(1));
        delay.store(3_600_000, Ordering::Relaxed);
        sleep(2 * FRESH).await;
        let began = Instant::now();
        assert_eq!(lookout.look().await, Ok(1));
        assert_eq!(began.elapsed(), PATIENCE);
        sleep(STALE).await;
        assert_eq!(lookout.look().await.unwrap_err().code, STILL_COUNTING);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outdated_answer_is_never_given() {
        let (delay, closed) = (Arc::new(AtomicU64::new(1)), CancellationToken::new());
        let lookout = Lookout::start::<Counter>(delay.clone(), &closed);
        assert_eq!(lookout.look().await, Ok(1));
        delay.store(3_000, Ordering::Relaxed);
        lookout.outdate();
        assert_eq!(lookout.look().await.unwrap_err().code, STILL_COUNTING);
        assert_eq!(lookout.look().await, Ok(2));
    }
}
