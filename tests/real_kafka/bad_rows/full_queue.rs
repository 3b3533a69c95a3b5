//! An exchange with one queue that is full, and one that is not.

use std::collections::HashSet;

use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::records::Table;
use crate::support::{kafka, service};

const CHANGES: usize = 600;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and RabbitMQ"]
async fn a_full_queue_costs_its_neighbour_few_repeats_and_makes_no_letter() {
    let (mut healthy, mut full) = (Queue::new(), Queue::new());
    let queues = format!(
        "exchange = '{0}'\nqueues = [{{ name = '{0}' }}, {{ name = '{1}', arguments = {{ x-max-length = 100 }} }}]",
        healthy.name, full.name
    );
    let pipeline = Pipeline::new().with_sink("fraud", "rabbitmq", &service("AMQP_URL"));
    let pipeline = pipeline.with("retry.max_attempts = 2").with(queues);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..CHANGES as i32, 0)).await;
    let process = pipeline.spawn(&["run", "--until-caught-up"]);
    process.wait_for_log("did not take a message").await;
    // Long enough for a dozen more tries.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;

    assert_eq!(full.wait_for(CHANGES).await.len(), CHANGES);
    process.wait().await.expect_code(0).expect_texts(&[&format!("fraud: {CHANGES} delivered\n")]);
    let messages = healthy.messages(CHANGES).await;
    assert_eq!(messages.iter().map(|message| message["id"].to_string()).collect::<HashSet<_>>().len(), CHANGES);
    assert!(messages.len() < CHANGES + CHANGES / 4, "{} repeats", messages.len() - CHANGES);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and RabbitMQ"]
async fn a_full_queue_does_not_stop_the_other_routing_keys() {
    let (mut healthy, full) = (Queue::new(), Queue::new());
    // Whatever waits for a retry does not arrive.
    let sink = format!(
        "[sinks.fraud]\ntype = 'rabbitmq'\nurl = '{}'\nretry.initial_delay = '30m'\nretry.max_delay = '30m'\n\
         exchange = '{1}'\nqueues = [{{ name = '{1}', bindings = ['public.refunds.*'] }}, \
         {{ name = '{2}', bindings = ['public.payments.*'], arguments = {{ x-max-length = 5 }} }}]",
        service("AMQP_URL"),
        healthy.name,
        full.name
    );
    let pipeline = Pipeline::new().with(sink);
    let (mut payments, mut refunds) =
        (Table::new(&pipeline, "payments", 4).await, Table::new(&pipeline, "refunds", 1).await);
    kafka::produce(&payments.history(0..100, 0)).await;
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("did not take a message").await;
    kafka::produce(&refunds.history(0..50, 0)).await;
    assert_eq!(healthy.wait_for(50).await.len(), 50);
    process.stop().await;
    assert_eq!(pipeline.dead_letters(), []);
}
