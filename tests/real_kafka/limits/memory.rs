//! Peak memory while every sink is down. `BACKLOG_RECORDS` sets the backlog, and `--nocapture` shows the figures.

use std::time::{Duration, Instant};

use deltafan_testkit::{NetworkFault, TcpProxy};
use tokio::task::block_in_place;

use super::backlog::Backlog;
use crate::support::database::Database;
use crate::support::pipeline::{Pipeline, Process};
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::{eventually, service};

const LIMIT_MIB: u64 = 256;
/// Three sinks' default buffers. A peak below it would mean that they never filled.
const BUFFERS_MIB: u64 = 3 * 24;

fn peak_mib(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<u64>().unwrap() / 1024
}

async fn expect_bounded_memory(compression: &'static str) {
    // By default more than the limit, so that even one sink that read it all would fail the test.
    let records = std::env::var("BACKLOG_RECORDS").map_or(100_000, |count| count.parse().unwrap());
    let (replica, mut queue, receiver) = (Database::new().await, Queue::new(), Receiver::up());
    let mut pipeline = queue.attach(Pipeline::new(), "fraud").with_sink("replica", "postgres", &replica.url).with_sink(
        "erp",
        "webhook",
        &receiver.url,
    );
    let mut proxies = Vec::new();
    for url in [&replica.url, &service("AMQP_URL"), &receiver.url] {
        let proxy = TcpProxy::start(url).await;
        pipeline.config = pipeline.config.replace(url, proxy.url.as_str());
        proxies.push(proxy);
    }
    let backlog = Backlog::new(&pipeline, compression).await;

    // A sink that was never reached reads nothing, so each takes a change first.
    block_in_place(|| backlog.produce(0..1));
    let process = pipeline.spawn(&["run"]);
    queue.wait_for(1).await;
    receiver.wait_for(1).await;
    replica.wait_for("select count(*) from transaction", "1").await;
    let idle = peak_mib(&process);
    proxies.iter().for_each(|proxy| proxy.fail(NetworkFault::Cut));
    block_in_place(|| backlog.produce(1..records + 1));

    let (mut peak, mut since) = (idle, Instant::now());
    eventually("the buffers are full and memory has stopped growing", async || {
        let now = peak_mib(&process);
        if now > peak {
            (peak, since) = (now, Instant::now());
        }
        peak > idle + BUFFERS_MIB && since.elapsed() > Duration::from_secs(5)
    })
    .await;
    let bytes = backlog.record_bytes();
    println!(
        "{records} records of {bytes} bytes, compression {compression}: {idle} MiB before, {peak} MiB at the peak"
    );
    assert!(peak < LIMIT_MIB);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn memory_is_bounded_under_an_uncompressed_backlog() {
    expect_bounded_memory("none").await;
}

/// A fetch is limited by its compressed size, and records that repeat their schema compress extremely well.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn memory_is_bounded_under_a_compressed_backlog() {
    expect_bounded_memory("zstd").await;
}
