//! A position can be moved or taken over only while nothing reads from it.

use deltafan_core::Failure;
use deltafan_kafka::Cluster;

use crate::config::SinkConfig;

/// Refuses while any process runs the sink.
pub async fn ensure_stopped(cluster: &Cluster, sink: &SinkConfig) -> Result<(), Failure> {
    let fix = format!(
        "stop sink \"{}\" in every process first; one that was killed counts until its session times out",
        sink.name
    );
    ensure_empty(cluster, &sink.group, &fix).await
}

pub(super) async fn ensure_empty(cluster: &Cluster, group: &str, fix: &str) -> Result<(), Failure> {
    let hosts = cluster.members(group).await?;
    if hosts.is_empty() {
        return Ok(());
    }
    let message = format!("the group {group} has members that are running, on {}", hosts.join(", "));
    Err(Failure::blocked("group_running", message).with_fix(fix))
}
