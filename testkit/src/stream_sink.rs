//! The scenarios that every stream sink must pass. They are the contract of [`Sink`] and [`StreamSink`].
//!
//! A sink's tests implement [`TestDestination`], and call [`stream_sink_tests!`](crate::stream_sink_tests).

use std::ops::Range;
use std::time::Duration;

use deltafan_core::{Class, Finding, Message, Severity, Sink, StreamSink};
use futures_util::future::{join, join_all};
use tokio::time::timeout;

use crate::{MAX_WAIT, eventually, sample};

/// The sink's timeout in a scenario that waits for it.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The sink's timeout in the other scenarios, which even a busy machine should not reach.
const LONG_TIMEOUT: Duration = Duration::from_secs(30);

/// A real destination that belongs to one test, and the way to make a sink for it.
#[expect(async_fn_in_trait, reason = "a scenario runs on one thread")]
pub trait TestDestination: Sized + Sync {
    /// The sink under test.
    type Sink: StreamSink;

    /// The code of the outage that the sink reports while the destination is down.
    const DOWN_CODE: &str;
    /// The class and code that the sink reports while the destination hangs: a `Timeout` or an `Outage`.
    const HANG_FAILURE: (Class, &str);

    /// Starts an empty destination, which no sink has used.
    async fn start() -> Self;

    /// Builds a sink whose calls give up after `timeout`. It may be called outside a Tokio runtime.
    fn sink(&self, timeout: Duration) -> Self::Sink;

    /// Whether a sink has connected to the destination, or has opened it.
    async fn was_reached(&self) -> bool;

    /// Whether a sink has created or written anything there.
    async fn was_changed(&self) -> bool;

    /// Removes the messages that have arrived, and returns them in their order of arrival.
    async fn take_received(&self) -> Vec<Received>;

    /// Makes every use of the destination fail at once. It may lose what it holds.
    async fn take_down(&self);

    /// Makes the destination neither answer nor take a message.
    async fn hang(&self);

    /// Ends [`take_down`](Self::take_down) or [`hang`](Self::hang).
    async fn restore(&self);

    /// Waits until the sink has closed all its connections, for a destination that has any.
    async fn await_no_connections(&self) {}

    /// Removes what the test has left on a shared service.
    async fn clean_up(self) {}
}

/// A message as the destination has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    /// The id that came with it.
    pub id: String,
    /// Its body.
    pub body: Vec<u8>,
    /// The value of its `deltafan-replay` mark, if it has one.
    pub replay: Option<String>,
}

/// Makes one test of each scenario, for a [`TestDestination`].
///
/// Where the destination needs a service, add the reason: `stream_sink_tests!(Broker, ignore = "needs RabbitMQ")`.
#[macro_export]
macro_rules! stream_sink_tests {
    ($destination:ty $(, $attribute:meta)?) => {
        $crate::stream_sink_tests!(@each $destination, [$(#[$attribute])?],
            building_the_sink_does_not_reach_the_destination
            check_changes_nothing
            prepare_can_be_repeated_and_keeps_what_was_delivered
            the_id_and_the_body_arrive_intact
            a_ten_megabyte_message_arrives_intact
            only_a_replay_is_marked
            each_message_gets_a_result_and_arrives_once_in_order
            concurrent_calls_deliver_each_message_once
            a_destination_that_is_down_is_an_outage_and_the_sink_recovers
            a_hang_ends_by_timeout_and_the_sink_recovers
            a_dropped_call_does_not_disturb_the_next
        );
    };
    (@each $destination:ty, $attributes:tt, $($scenario:ident)*) => {
        $($crate::stream_sink_tests!(@one $destination, $attributes, $scenario);)*
    };
    (@one $destination:ty, [$($attribute:tt)*], $scenario:ident) => {
        #[tokio::test]
        $($attribute)*
        async fn $scenario() {
            let destination = <$destination as $crate::stream_sink::TestDestination>::start().await;
            $crate::stream_sink::$scenario(&destination).await;
            $crate::stream_sink::TestDestination::clean_up(destination).await;
        }
    };
}

/// A sink connects when it is first used.
pub async fn building_the_sink_does_not_reach_the_destination(destination: &impl TestDestination) {
    // Without a runtime, the sink cannot leave the connecting to a task either.
    let sink = std::thread::scope(|scope| scope.spawn(|| destination.sink(LONG_TIMEOUT)).join().unwrap());
    assert!(!destination.was_reached().await, "the sink reached the destination as it was built");

    sink.prepare().await.unwrap();
    deliver(&sink, &messages(0..1)).await;
    assert!(destination.was_reached().await, "was_reached does not notice a delivery");
}

/// `check` finds no error in a working destination, and leaves it as it is, before and after `prepare`.
pub async fn check_changes_nothing(destination: &impl TestDestination) {
    let sink = destination.sink(LONG_TIMEOUT);
    assert_eq!(check_errors(&sink).await, []);
    assert!(!destination.was_changed().await, "check changed the destination");

    sink.prepare().await.unwrap();
    let sent = messages(0..1);
    deliver(&sink, &sent).await;
    assert!(destination.was_changed().await, "was_changed does not notice a delivery");
    assert_eq!(check_errors(&sink).await, []);
    assert_eq!(destination.take_received().await, as_received(&sent));
}

/// `prepare` is called again after a failure, and by every new process.
pub async fn prepare_can_be_repeated_and_keeps_what_was_delivered(destination: &impl TestDestination) {
    let (sink, sent) = (prepared(destination).await, messages(0..3));
    deliver(&sink, &sent[..1]).await;
    sink.prepare().await.unwrap();
    deliver(&sink, &sent[1..2]).await;
    deliver(&prepared(destination).await, &sent[2..]).await;
    assert_eq!(destination.take_received().await, as_received(&sent));
}

/// The body is passed on byte for byte. Parsing it and printing it again would change this one.
pub async fn the_id_and_the_body_arrive_intact(destination: &impl TestDestination) {
    let body = r#"{"z": 12345678901234567890.10, "a": "é 漢 \u00e9 \"\\\n"}"#;
    assert_delivered(destination, &[sample::message("payment", 1, body.into())]).await;
}

/// A row with large values is one message.
pub async fn a_ten_megabyte_message_arrives_intact(destination: &impl TestDestination) {
    let sent = [sample::message("payment", 1, "7".repeat(10_000_000))];
    deliver(&prepared(destination).await, &sent).await;
    // `assert_eq` would print both bodies.
    assert!(destination.take_received().await == as_received(&sent), "the message did not arrive as it was sent");
}

/// A replayed dead letter has the mark `deltafan-replay: true`, and its neighbours have none.
pub async fn only_a_replay_is_marked(destination: &impl TestDestination) {
    let mut sent = messages(0..3);
    sent[1].replay = true;
    assert_delivered(destination, &sent).await;
}

/// Order holds within a call, and from one call to the next.
pub async fn each_message_gets_a_result_and_arrives_once_in_order(destination: &impl TestDestination) {
    assert_delivered(destination, &messages(0..100)).await;
}

/// The sink takes as many calls at once as its limits say.
pub async fn concurrent_calls_deliver_each_message_once(destination: &impl TestDestination) {
    let (sink, sent) = (prepared(destination).await, messages(0..100));
    let share = sent.len().div_ceil(sink.limits().in_flight.get());
    join_all(sent.chunks(share).map(|messages| deliver(&sink, messages))).await;

    let (mut received, mut expected) = (destination.take_received().await, as_received(&sent));
    received.sort_by(|a, b| a.id.cmp(&b.id));
    expected.sort_by(|a, b| a.id.cmp(&b.id));
    assert_eq!(received, expected);
}

/// No message is blamed for an outage, `check` reports it, and the same sink goes on without another `prepare`.
pub async fn a_destination_that_is_down_is_an_outage_and_the_sink_recovers<D: TestDestination>(destination: &D) {
    let (sink, sent) = (connected(destination, LONG_TIMEOUT).await, messages(1..3));
    destination.take_down().await;
    // First the open connection fails, and then a new one.
    for _ in 0..2 {
        assert_eq!(send(&sink, &sent).await, [Err((Class::Outage, D::DOWN_CODE)); 2]);
    }
    assert_ne!(check_errors(&sink).await, [], "check finds no error in a destination that is down");

    destination.restore().await;
    deliver(&sink, &sent).await;
    assert_eq!(destination.take_received().await, as_received(&sent));
}

/// Every call ends by itself, and leaves no connection behind.
pub async fn a_hang_ends_by_timeout_and_the_sink_recovers<D: TestDestination>(destination: &D) {
    assert_eq!(D::HANG_FAILURE.0, Class::Outage, "a hang is no fault of a message");
    let (sink, sent) = (connected(destination, SHORT_TIMEOUT).await, messages(1..3));
    destination.hang().await;
    // First the open connection hangs, and then a new one.
    for _ in 0..2 {
        assert_eq!(send(&sink, &sent).await, [Err(D::HANG_FAILURE); 2]);
        destination.await_no_connections().await;
    }
    assert!(timeout(MAX_WAIT, join(sink.check(&[]), sink.prepare())).await.is_ok(), "check or prepare has no timeout");

    destination.restore().await;
    eventually("the sink delivers", async || send(&sink, &sent).await == [Ok(()); 2]).await;
    // A busy machine can miss the short timeout, so a message may have arrived twice.
    assert!(destination.take_received().await.ends_with(&as_received(&sent)));
}

/// The messages of a dropped call must not arrive later, where they could follow newer changes of their rows.
pub async fn a_dropped_call_does_not_disturb_the_next(destination: &impl TestDestination) {
    let sink = connected(destination, LONG_TIMEOUT).await;
    destination.hang().await;
    let dropped = timeout(Duration::from_millis(50), send(&sink, &messages(1..3))).await;
    assert!(dropped.is_err(), "the call ended although the destination hangs: {dropped:?}");
    destination.await_no_connections().await;

    destination.restore().await;
    let sent = messages(3..5);
    deliver(&sink, &sent).await;
    assert_eq!(destination.take_received().await, as_received(&sent));
}

/// Each is about another row. They have one size, since a sink may send a larger message apart from its batch.
fn messages(numbers: Range<i64>) -> Vec<Message> {
    numbers.map(|number| sample::message("payment", number, format!(r#"{{"n":"{number:03}"}}"#))).collect()
}

fn as_received(messages: &[Message]) -> Vec<Received> {
    let received = |message: &Message| Received {
        id: message.id.to_string(),
        body: message.body.to_vec(),
        replay: message.replay.then(|| "true".to_owned()),
    };
    messages.iter().map(received).collect()
}

async fn prepared<D: TestDestination>(destination: &D) -> D::Sink {
    let sink = destination.sink(LONG_TIMEOUT);
    sink.prepare().await.unwrap();
    sink
}

/// A sink that has delivered a message, which has been taken from the destination again.
async fn connected<D: TestDestination>(destination: &D, timeout: Duration) -> D::Sink {
    let sink = destination.sink(timeout);
    eventually("the sink is prepared", async || sink.prepare().await.is_ok()).await;
    eventually("the sink delivers", async || send(&sink, &messages(0..1)).await == [Ok(())]).await;
    destination.take_received().await;
    sink
}

async fn check_errors(sink: &impl Sink) -> Vec<Finding> {
    sink.check(&[]).await.into_iter().filter(|finding| finding.severity == Severity::Error).collect()
}

/// Sends the messages in calls as large as the sink's limits allow, and returns the class and code of each failure.
async fn send(sink: &impl StreamSink, messages: &[Message]) -> Vec<Result<(), (Class, &'static str)>> {
    let mut all = Vec::new();
    for batch in messages.chunks(sink.limits().batch.get()) {
        let results = timeout(MAX_WAIT, sink.send(batch)).await.expect("send has no timeout");
        assert_eq!(results.len(), batch.len(), "send must return one result for each message");
        all.extend(results.into_iter().map(|result| result.map_err(|failure| (failure.class, failure.code))));
    }
    all
}

async fn deliver(sink: &impl StreamSink, messages: &[Message]) {
    assert_eq!(send(sink, messages).await, vec![Ok(()); messages.len()]);
}

async fn assert_delivered(destination: &impl TestDestination, messages: &[Message]) {
    deliver(&prepared(destination).await, messages).await;
    assert_eq!(destination.take_received().await, as_received(messages));
}
