//! What a member with a `group.instance.id` has to look out for.

use std::collections::BTreeSet;

use deltafan_core::{Failure, Partition};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::groups::{GroupInfo, GroupMemberInfo};

use super::client::TIMEOUT;

/// The failure of a member whose place another has taken. It lasts, or the two would take it from each other for ever.
pub fn fenced<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> Option<Failure> {
    consumer.client().fatal_error().filter(|(code, _)| *code == RDKafkaErrorCode::FencedInstanceId)?;
    let message = "another process has joined the group with the same kafka.instance_id, and has taken its partitions";
    Some(
        Failure::blocked("duplicate_instance_id", message)
            .with_fix("give each process its own instance_id, such as \"${HOSTNAME}\", and restart this one"),
    )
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
