//! Everything that touches rdkafka.
//!
//! Each sink has two consumers. One is a member of the sink's group and reads nothing (`member`), so it always polls
//! in time, however slow the sink. The other reads the partitions that the first was given, and joins no group
//! (`reader`), so it can be left waiting, or be replaced to start from other offsets.

mod catalog;
mod client;
mod cluster;
mod failure;
mod gauge;
mod log_writer;
mod member;
mod native;
mod probe;
mod producer;
mod reader;
mod records;
mod replication;
mod retention;
mod settings;

pub use self::catalog::{Catalog, SourceLog, Subscription};
pub use self::cluster::{Cluster, NewTopic};
pub use self::log_writer::{LogWriter, log_topic};
pub use self::member::Member;
pub use self::producer::Producer;
pub use self::records::Records;
pub use self::settings::{Settings, check_property};
