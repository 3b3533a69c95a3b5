//! A history of random changes at a real source.

use super::Fixture;

const SCHEMA: &str = "
    create table payments (id int primary key, amount int, document text);
    alter table payments alter document set storage external;
    insert into payments select id, 0, repeat('first', 1000) from generate_series(1, 4) id";

const ROWS: &str = "select id, amount, md5(document) from payments";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn the_history_as_of_each_commit_equals_the_source_as_it_then_was() {
    let fixture = Fixture::new(SCHEMA, "mode = 'history'").await;
    let (source, replica, mut random) = (&fixture.source, &fixture.replica, fastrand::Rng::with_seed(17));
    let _connector = fixture.connector(&[]).await;
    let (mut sink, mut states) = (fixture.spawn("run"), Vec::new());
    for step in 0..60 {
        let statement = |_| {
            let (id, other) = (random.u8(1..8), random.u8(1..8));
            match random.u8(0..30) {
                0 => "truncate payments".into(),
                1..10 => format!(
                    "insert into payments values ({id}, {step}, repeat('{step}.', 3000)) on conflict do nothing"
                ),
                10..14 => format!("delete from payments where id = {id}"),
                14..18 => format!(
                    "update payments set id = {other} where id = {id} and {other} not in (select id from payments)"
                ),
                _ => format!("update payments set amount = amount + 1 where id = {id}"),
            }
        };
        source.sql(&Vec::from_iter((0..4).map(statement)).join(";")).await;
        states.push((source.text("select clock_timestamp()").await, source.text(&format!("{ROWS} order by id")).await));
        if step == 30 {
            sink.stop().await;
            fixture.run("rewind --sink replica --to earliest").await;
            sink = fixture.spawn("run");
        }
    }
    fixture.run("verify --sink replica").await;
    let versions = "select count(*) from payments";
    source.sql("insert into payments values (100, 0, '')").await;
    replica.wait_for(&format!("{versions} where id = 100"), "1").await;
    replica.sql("insert into payments values (200, 0, '', '2020-01-01')").await;
    let before = replica.text(versions).await;
    fixture.run("backfill --sink replica --table public.payments").await.expect_texts(&["1 removed"]);
    assert_eq!(replica.text(versions).await, before);
    fixture.run("verify --sink replica").await;

    for (time, rows) in states {
        let as_of = format!("valid_from <= '{time}' and (valid_to > '{time}' or valid_to is null)");
        assert_eq!(replica.text(&format!("{ROWS} where id < 100 and {as_of} order by id")).await, rows, "at {time}");
    }
    assert_eq!(fixture.pipeline.dead_letters(), []);
}
