//! `docs/guides/migrations.md`, run as it is written.

use super::{Fixture, blocks};
use crate::support::kafka;

const GUIDE: &str = include_str!("../../../docs/guides/migrations.md");

const ROWS: &str = "
    insert into orders (total, reference, memo) select id, id, 'memo ' || id from generate_series(1, 300) id;
    insert into notes (body) select 'note ' || id from generate_series(1, 300) id;
    insert into events (year) select 2026 from generate_series(1, 300)";

const WRITES: [&str; 7] = [
    "update orders set total = total + 1 where id = <id>",
    "insert into orders (total) values (<id>)",
    "delete from orders where id = <id> + 10",
    "update notes set body = body || '.' where id = <id>",
    "update comments set body = body || '.' where id = <id>",
    "insert into events (year) values (2026)",
    "delete from events where id = <id>",
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn after_each_migration_of_the_guide_its_steps_make_the_replica_equal() {
    let mut sections = GUIDE.split("\n## ");
    let schema = blocks(sections.next().unwrap()).next().unwrap().1;
    let fixture = Fixture::new(&format!("{schema}{ROWS}"), "").await;
    fixture.run("replica prepare --sink replica").await;
    let _connector = fixture.connector_with_signal_table(&[]).await;
    let sink = fixture.spawn("run");
    let follow = async {
        fixture.replica.wait_for("select count(*) > 0 from orders, notes where orders.total > orders.id", "t").await;
        for section in sections {
            let mut printed = String::new();
            for (language, text) in blocks(section) {
                match (language, text.split_once('\n').unwrap()) {
                    ("sql", ("-- at the source", statements)) => {
                        for statement in statements.lines() {
                            fixture.source.sql(statement).await;
                        }
                    }
                    ("sql", (_, statements)) => {
                        let messages = format!("{printed}{}", sink.log().replace("\\\"", "\""));
                        assert!(
                            messages.contains(statements.replace('\n', " ").trim()),
                            "{statements} is not in:\n{messages}"
                        );
                        fixture.replica.sql(statements).await;
                    }
                    ("text", (line, _)) => sink.wait_for_log(line).await,
                    _ => follow_console(&fixture, text, &mut printed).await,
                }
            }
            let report = fixture.spawn("verify --sink replica").wait().await;
            assert_eq!(report.code, Some(0), "after {section}\n{}{}", report.stdout, report.stderr);
        }
    };
    fixture.under_writes(&WRITES, 250, follow).await;
}

/// Each line is a command, or the start of a line that the command before it prints.
async fn follow_console(fixture: &Fixture, text: &str, printed: &mut String) {
    for line in text.lines() {
        match line.strip_prefix("$ deltafan ") {
            Some(command) => {
                // As the time that a person takes would, this lets the letters be written that are to be replayed.
                let written = kafka::read_topic(&format!("{}.public.orders", fixture.pipeline.name)).len();
                let taken =
                    format!("select next_offset >= {written} from deltafan.checkpoints where topic like '%.orders'");
                fixture.replica.wait_for(&taken, "t").await;
                *printed = fixture.run(command).await.stdout;
            }
            None => assert!(printed.lines().any(|it| it.starts_with(line)), "{line} is not in:\n{printed}"),
        }
    }
}
