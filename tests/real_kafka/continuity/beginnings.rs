//! Where a sink without offsets begins, and what it remembers.

use rdkafka::admin::AdminOptions;

use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_new_webhook_warns_that_the_beginning_is_gone_unless_it_starts_at_the_end() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let pipeline = pipeline.with_sink("late", "webhook", &receiver.url).with("start = 'latest'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..4, 0)).await;
    kafka::delete_records(&payments.topic, 2).await;

    let warning = format!("{}[0] begins at offset 2", payments.topic);
    for (command, warnings) in [("check", 1), ("run --until-caught-up", 1), ("check", 0), ("run --until-caught-up", 0)]
    {
        let output = pipeline.command(&Vec::from_iter(command.split(' '))).await.expect_code(0);
        let text = output.stdout + &output.stderr;
        assert_eq!(text.matches(&warning).count(), warnings, "{command}: {text}");
    }
}

/// Makes `dead_letter.topic` the pipeline's name with a suffix. The sink's table must be the last.
fn move_letters(pipeline: &mut Pipeline, suffix: &str) {
    let kept = pipeline.config.split("dead_letter.topic").next().unwrap();
    pipeline.config = format!("{kept}dead_letter.topic = '{}-{suffix}'\n", pipeline.name);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_group_remembers_its_topics_across_changes_of_the_dead_letter_topic() {
    let receiver = Receiver::up();
    let mut pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("start = 'latest'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    move_letters(&mut pipeline, "first");
    pipeline.catch_up().await;

    // The offsets expire.
    let (admin, group) = (kafka::admin(), format!("{}.erp", pipeline.name));
    eventually("the group is deleted", async || {
        admin.delete_groups(&[&group], &AdminOptions::new()).await.unwrap()[0].is_ok()
    })
    .await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    move_letters(&mut pipeline, "second");
    pipeline.catch_up().await.expect_texts(&["has expired or was deleted", "erp: 1 delivered"]);

    kafka::remake_topic(&payments.topic).await;
    kafka::produce(&[payments.insert(2, 0)]).await;
    move_letters(&mut pipeline, "third");
    for command in [&["check"][..], &["run", "--until-caught-up"]] {
        pipeline.command(command).await.expect_code(1).expect_texts(&["was deleted and made again"]);
    }
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest"]).await.expect_code(0);

    // The first state topic still has the former topic's id.
    admin.delete_groups(&[&group], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    move_letters(&mut pipeline, "first");
    pipeline.catch_up().await;
    assert_eq!(receiver.accepted().iter().map(id_of).collect::<Vec<_>>(), [1, 2]);
}
