//! A Rust program's own code as a sink.

mod change;
mod error;
mod handlers;
mod sink;
#[cfg(test)]
mod tests;

pub use self::change::Change;
pub use self::error::HandlerError;
pub use self::handlers::Handlers;
pub use self::sink::HandlerSink;

/// Takes the changes of one sink. Its methods can be written as `async fn`.
///
/// **Durability.** `Ok` means that the handler has taken responsibility for the change: the sink's position may move
/// past it at once.
///
/// **Duplicates.** After a crash, a rebalance or a failure, a change may come again, with the same [`Change::id`].
///
/// **Order.** One row's changes come one at a time and in order, except for a [replay](Change::is_replay). Those of
/// different rows come side by side, up to the sink's `concurrency`.
///
/// **Cancellation.** A call is dropped at its next `await` once it has taken the sink's `timeout`, or when the sink
/// stops and cannot wait for it. The change then comes again. A call that panics is a
/// [transient](HandlerError::transient) failure.
///
/// **Blocking.** Each call has a thread to itself, so it may block without holding up other sinks. One that blocks
/// past the timeout cannot be dropped, and its sink waits until it returns.
pub trait Handler: Send + Sync + 'static {
    /// A row was inserted, or read by a [snapshot](Change::is_snapshot). A snapshot may repeat rows that you have.
    fn created(&self, change: &Change) -> impl Future<Output = Result<(), HandlerError>> + Send;

    /// A row was updated. An update of its key comes as a delete and an insert instead.
    fn updated(&self, change: &Change) -> impl Future<Output = Result<(), HandlerError>> + Send;

    /// A row was deleted. Often only its [key](Change::key) is known.
    fn deleted(&self, change: &Change) -> impl Future<Output = Result<(), HandlerError>> + Send;

    /// A whole table was emptied, with no deletes for its rows.
    ///
    /// Unless you implement this, a truncate blocks the sink, so that it cannot pass unnoticed. To ignore truncates,
    /// leave them out of the sink's `operations`.
    fn truncated(&self, change: &Change) -> impl Future<Output = Result<(), HandlerError>> + Send {
        std::future::ready(Err(HandlerError::unhandled_truncate(change.table())))
    }
}
