//! What a member with a `group.instance.id` has to look out for.

use std::collections::BTreeSet;

use deltafan_core::{Failure, Partition};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::groups::{GroupInfo, GroupMemberInfo};

use super::client::TIMEOUT;
use super::failure::from_error;

/// Whether another member has joined under the same id.
pub fn is_fenced<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> bool {
    consumer.client().fatal_error().is_some_and(|(code, _)| code == RDKafkaErrorCode::FencedInstanceId)
}

/// Kafka names a static member by its id, a hyphen and a UUID.
pub fn ensure_free<C: ConsumerContext>(consumer: &BaseConsumer<C>, group: &str, id: &str) -> Result<(), Failure> {
    const SUFFIX_LENGTH: usize = 37;
    let list =
        consumer.fetch_group_list(Some(group), TIMEOUT).map_err(|it| from_error(&it, "list a group's members"))?;
    let has_id = |it: &&GroupMemberInfo| it.id().strip_prefix(id).is_some_and(|rest| rest.len() == SUFFIX_LENGTH);
    let Some(other) = list.groups().iter().flat_map(GroupInfo::members).find(has_id) else { return Ok(()) };
    let host = other.client_host().trim_start_matches('/');
    let message = format!("a process at {host} has joined the group with the same kafka.instance_id, \"{id}\"");
    Err(Failure::blocked("duplicate_instance_id", message).with_fix(
        "give each process its own instance_id, such as \"${HOSTNAME}\"; this one waits until the other stops",
    ))
}

/// The partitions that the group's members have between them, if that can be found out.
///
/// A static member that restarts gets its former partitions without a rebalance. Those of a topic that was made
/// meanwhile are then nobody's.
pub fn assigned<C: ConsumerContext>(consumer: &BaseConsumer<C>, group: &str) -> Option<BTreeSet<Partition>> {
    let list = consumer.fetch_group_list(Some(group), TIMEOUT).ok()?;
    let assignments = list.groups().iter().flat_map(GroupInfo::members).filter_map(GroupMemberInfo::assignment);
    assignments.map(parse).collect::<Option<Vec<_>>>().map(|members| members.into_iter().flatten().collect())
}

/// The consumer protocol's assignment: a version, then topics, each with its partitions.
fn parse(assignment: &[u8]) -> Option<Vec<Partition>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    let (bytes, mut partitions) = (&mut assignment.get(2..)?, Vec::new());
    for _ in 0..i32::from_be_bytes(take(bytes)?) {
        let length = usize::from(u16::from_be_bytes(take(bytes)?));
        let topic = str::from_utf8(bytes.split_off(..length)?).ok()?;
        for _ in 0..i32::from_be_bytes(take(bytes)?) {
            partitions.push(Partition::new(topic, i32::from_be_bytes(take(bytes)?)));
        }
    }
    Some(partitions)
}
