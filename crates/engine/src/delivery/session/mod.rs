//! The one delivery loop. It takes an input's records into a window, writes them as the schedule allows, and
//! handles each failure as the failure policy decides.

mod dispatch;
mod results;
mod room;
mod skip;

use std::pin::pin;
use std::time::Duration;

use deltafan_core::{Failure, Partition};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use self::room::Pace;
use super::consecutive_letters::ConsecutiveLetters;
use super::failure_policy::{FailurePolicy, WriteNumber};
use super::input::{Added, Input};
use super::monitor::Monitor;
use super::policy::Policy;
use super::reread::Reread;
use super::schedule::{Schedule, WriteResult};
use super::window::{Arrival, Slot, Stage, Window};

/// How often positions are published and committed.
const TICK: Duration = Duration::from_millis(250);
/// After so many ticks with an empty window and no arrival, they come this seldom.
const QUIET_TICKS: u32 = 8;
const IDLE_TICK: Duration = Duration::from_secs(1);

/// A reader that has given nothing for this long has no backlog.
const FIRST_READ: Duration = Duration::from_secs(2);

/// Why a session ended.
pub enum End {
    /// The input has no more, and all that it gave is settled.
    Finished,
    /// The partitions are wanted back, or the process is stopping.
    Interrupted,
    /// Where the partitions stand has to be found out again.
    Outdated,
    /// An operator has paused a replica, which finds its positions again when it is resumed.
    Paused,
    /// A replica's change in this partition may be waiting for one that another process reads.
    NeedsWholeTopic(Partition),
    Failed(Failure),
}

impl End {
    /// For a session that runs once, to the end of its input.
    pub fn into_result(self) -> Result<(), Failure> {
        match self {
            Self::Finished => Ok(()),
            Self::Failed(failure) => Err(failure),
            Self::Interrupted | Self::Outdated | Self::Paused | Self::NeedsWholeTopic(_) => {
                Err(Failure::blocked("internal", "a session was cut short"))
            }
        }
    }
}

enum Done {
    Write(WriteNumber, Vec<Slot>, WriteResult),
    Letter(Slot, Result<(), Failure>),
}

/// The last stretch, in which nothing more is read.
struct Drain {
    end: End,
    /// Entries up to here are still written, so that the position comes to rest behind all that was delivered.
    up_to: Arrival,
    /// Whether all that was read is still written, and not only what lies behind a delivered entry of its partition.
    takes_all: bool,
    deadline: Instant,
}

/// What outlasts a session, and holds for the next one of the same sink.
pub struct Carryover {
    consecutive_letters: ConsecutiveLetters,
    /// It keeps a resume for the next session, if none is running.
    pub commands: watch::Receiver<()>,
}

impl Carryover {
    pub fn new(monitor: &Monitor) -> Self {
        monitor.take_resume();
        Self { consecutive_letters: ConsecutiveLetters::default(), commands: monitor.commands() }
    }
}

pub struct Session<'a, I> {
    input: I,
    window: Window,
    schedule: Box<dyn Schedule>,
    failure_policy: FailurePolicy<'a>,
    policy: &'a Policy,
    monitor: &'a Monitor,
    commands: &'a mut watch::Receiver<()>,
    tasks: JoinSet<Done>,
    rereads: JoinSet<Result<Reread, Failure>>,
    pace: Pace,
    writes: usize,
    letters: usize,
    newest_written: Arrival,
    is_paused: bool,
    /// Set until a write is answered or none turns out to be due. Till then, an earlier session's obstacle stands.
    untried_since: Option<Instant>,
    drain: Option<Drain>,
}

impl<'a, I: Input> Session<'a, I> {
    pub fn new(
        (input, window, schedule): (I, Window, Box<dyn Schedule>),
        policy: &'a Policy,
        monitor: &'a Monitor,
        carryover: &'a mut Carryover,
    ) -> Self {
        Self {
            input,
            window,
            schedule,
            failure_policy: FailurePolicy::new(policy, I::OUTAGE_LIMIT, &mut carryover.consecutive_letters),
            policy,
            monitor,
            commands: &mut carryover.commands,
            tasks: JoinSet::new(),
            rereads: JoinSet::new(),
            pace: Pace::default(),
            writes: 0,
            letters: 0,
            newest_written: Arrival::default(),
            is_paused: false,
            untried_since: monitor.status().state().is_halted().then(Instant::now),
            drain: None,
        }
    }

    /// After an `interruption` it finishes what is in flight, and after a `loss` it does not.
    ///
    /// Also returns the newest arrival, from which the next session counts on.
    pub async fn run(
        mut self,
        interruption: impl Future<Output = ()>,
        loss: impl Future<Output = ()>,
    ) -> (End, Arrival) {
        let (mut interruption, mut loss, mut interrupted) = (pin!(interruption), pin!(loss), false);
        self.schedule.begin(&mut self.window);
        let (mut tick, mut quiet_ticks) = (interval(TICK), 0u32);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if self.input.is_exhausted() && self.window.bytes() == 0 {
                self.end(End::Finished, self.newest_written);
            }
            let wake = self.dispatch();
            if self.drain.is_some() && wake.is_none() {
                break;
            }
            let reading = self.may_read() && self.schedule.wants_more(&self.window);
            tokio::select! {
                biased;
                () = &mut loss => return (End::Interrupted, self.window.newest()),
                () = &mut interruption, if !interrupted => {
                    interrupted = true;
                    self.end(End::Interrupted, self.newest_written);
                }
                Ok(()) = self.commands.changed() => {
                    if !self.monitor.is_paused() {
                        self.failure_policy.retry_now(self.monitor.take_resume());
                        self.input.retry_now();
                    }
                }
                Some(done) = self.tasks.join_next() => match done {
                    Ok(done) => self.complete(done),
                    Err(_) => self.abandon(End::Failed(panicked())),
                },
                Some(reread) = self.rereads.join_next() => self.restore(reread.unwrap_or_else(|_| Err(panicked()))),
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                _ = tick.tick() => {
                    self.tick();
                    quiet_ticks = if self.window.bytes() == 0 { quiet_ticks.saturating_add(1) } else { 0 };
                    if quiet_ticks > QUIET_TICKS {
                        tick.reset_after(IDLE_TICK);
                    }
                }
                ready = self.input.ready(), if reading => {
                    if std::mem::take(&mut quiet_ticks) > QUIET_TICKS {
                        tick.reset();
                    }
                    match ready {
                        Ok(()) => self.admit(),
                        // What is read may be gone from the topic by now, so all of it is still delivered.
                        Err(failure) => self.end_after_all(End::Failed(failure)),
                    }
                    // Reading is always ready while there is a backlog, and other sinks share these threads.
                    tokio::task::yield_now().await;
                }
            }
        }
        self.tasks.abort_all();
        self.input.finish(&self.window).await;
        (self.drain.map_or(End::Outdated, |drain| drain.end), self.window.newest())
    }

    fn may_read(&self) -> bool {
        self.drain.is_none() && !self.is_paused && self.input.has_room(&self.window)
    }

    fn admit(&mut self) {
        while let Some(added) = self.input.add(&mut self.window) {
            match added {
                Added::Change(slot) => self.schedule.admit(slot, &self.window),
                Added::Skipped(slot) => self.schedule.settle(slot, &mut self.window),
                Added::Refused(slot, failure) => self.refuse(slot, failure),
            }
        }
    }

    /// An entry has failed without being written.
    fn refuse(&mut self, slot: Slot, failure: Failure) {
        self.window[slot].stage = Stage::Pending;
        self.fail(slot, failure, WriteNumber::default());
    }

    fn make_ready(&mut self, slot: Slot) {
        self.window[slot].stage = Stage::Ready;
        self.schedule.retry(slot, &self.window);
    }

    fn tick(&mut self) {
        self.untried_since.take_if(|since| since.elapsed() >= FIRST_READ && self.window.bytes() == 0);
        if self.input.is_outdated(&self.window) {
            self.end_after_all(End::Outdated);
        }
        self.input.tick(&self.window, self.drain.is_none());
        self.schedule.tick();
        self.pace.tick(&self.window);
        self.monitor.hot_row(self.pace.is_slow.then(|| self.schedule.hot_row(&self.window)).flatten());
        self.share_room(true);
        self.skip_requested();
    }

    /// Stops reading. A second reason to end can only shorten what is left.
    fn end(&mut self, end: End, up_to: Arrival) {
        self.end_after_all(end);
        self.drain.iter_mut().for_each(|drain| (drain.up_to, drain.takes_all) = (drain.up_to.min(up_to), false));
    }

    /// The same, once all that was read is written.
    fn end_after_all(&mut self, end: End) {
        let (up_to, deadline) = (self.window.newest(), Instant::now() + self.policy.drain_timeout);
        self.drain.get_or_insert(Drain { end, up_to, takes_all: true, deadline });
    }

    /// Ends without another write.
    fn abandon(&mut self, end: End) {
        self.drain = Some(Drain { end, up_to: Arrival::default(), takes_all: false, deadline: Instant::now() });
    }
}

fn panicked() -> Failure {
    Failure::blocked("internal", "a sink's task panicked")
}
