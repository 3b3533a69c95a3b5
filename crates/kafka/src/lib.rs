//! The engine's ports, on rdkafka.
//!
//! Each sink has two consumers. One is a member of the sink's group and reads nothing (`member`), so it always polls
//! in time, however slow the sink. The other reads the partitions that the first was given, and joins no group
//! (`reader`), so it can be left waiting, or be replaced to start from other offsets.
//!
//! This crate is a part of `deltafan`, and not a public API: anything in it may change in any release.

#![allow(missing_docs, reason = "not a public API; an item has a comment where its name does not say enough")]

mod catalog;
mod client;
mod cluster;
mod failure;
mod fetch_size;
mod log_writer;
mod login;
mod member;
mod native;
mod ports;
mod probe;
mod producer;
mod reader;
mod records;
mod settings;
mod static_membership;
mod topic_creation;
mod topic_limits;

pub use self::catalog::Catalog;
pub use self::cluster::Cluster;
pub use self::log_writer::{LogWriter, log_topic};
pub use self::login::{AccessToken, Login, TokenProvider};
pub use self::member::GroupMember;
pub use self::ports::SourceLog;
pub use self::settings::{Settings, check_property};
pub use self::topic_limits::TopicLimits;
