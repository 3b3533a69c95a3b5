//! Outages, cancelled calls and poolers.

use deltafan_core::{ApplyError, Class, Kind, ReplicaSink, Sink, code};
use deltafan_testkit::{NetworkFault, TcpProxy};
use serde_json::json;

use crate::support::servers::Server;
use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, eventually, int, sink, text};

/// Without TLS, so that it can read the answers.
async fn proxy(db: &Database) -> TcpProxy {
    TcpProxy::start(&format!("{}?sslmode=disable", db.url)).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_batch_written_but_reported_failed_is_not_written_twice() {
    let (db, log) = (Database::new("").await, TestTable::new("log", 0, &[("n", Kind::Int32)]));
    let proxy = proxy(&db).await;
    let mut pipeline = Pipeline::with(&proxy.url, json!({})).await;
    pipeline.apply([log.insert([int(1)])]).await;

    proxy.fail(NetworkFault::LoseAnswer(b"COMMIT\0"));
    pipeline.outage(log.insert([int(2)])).await;
    proxy.restore();
    assert_eq!(pipeline.submit(&pipeline.batch([log.insert([int(2)])])).await, Err(ApplyError::Stale));
    assert_eq!(db.table("log").await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_hanging_connection_ends_as_an_outage() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let proxy = proxy(&db).await;
    let mut pipeline = Pipeline::with(&proxy.url, json!({"statement_timeout": "3s", "connect_timeout": "3s"})).await;
    proxy.fail(NetworkFault::Hang);
    // First the open connection hangs, and then a new one.
    for _ in 0..2 {
        assert_eq!(pipeline.outage(t.insert([int(1), text("a")])).await.code, "timeout");
    }
    proxy.restore();
    pipeline.apply([t.insert([int(1), text("a")])]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dropped_call_leaves_nothing_behind() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([t.insert([int(1), text("a")])]).await;

    let holder = db.session("BEGIN; LOCK TABLE t").await;
    let batch = pipeline.batch([t.insert([int(2), text("dropped")])]);
    tokio::select! {
        result = pipeline.sink.apply(&batch) => panic!("it did not wait for the lock: {result:?}"),
        () = eventually("the write waits", async || db.has_waiting_session().await) => {}
    }
    drop(holder);
    pipeline.apply([t.insert([int(3), text("c")])]).await;
    assert_eq!(db.table("t").await, ["1|a", "3|c"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_connection_closed_while_idle_is_replaced() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::start(&db).await;
    let terminated = db
        .rows(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
         WHERE (datname, application_name) = (current_database(), 'deltafan')",
        )
        .await;
    assert_eq!(terminated, ["t"]);
    pipeline.apply([t.insert([int(1), text("a")])]).await;
    assert_eq!(db.table("t").await, ["1|a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_disk_is_an_outage_and_refuses_no_row() {
    let db = Database::new(
        "CREATE FUNCTION write_block() RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TABLE t (id int PRIMARY KEY, v text CONSTRAINT disk CHECK (write_block()))",
    )
    .await;
    let (mut pipeline, change) = (Pipeline::start(&db).await, TestTable::simple("t").insert([int(1), text("a")]));
    assert_eq!(pipeline.outage(change.clone()).await.code, "resources");
    db.run("ALTER TABLE t DROP CONSTRAINT disk").await;
    pipeline.apply([change]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_password_blocks() {
    let db = Database::new("").await;
    let mut url = db.role_url();
    url.set_password(Some("wrong")).unwrap();
    let failure = sink(&url, json!({})).prepare().await.unwrap_err();
    assert_eq!((failure.class, failure.code), (Class::Blocked, code::CREDENTIALS));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_workers_share_one_pgbouncer_connection() {
    let db = Database::new("ALTER DATABASE <name> OWNER TO <name>").await;
    let pgbouncer = Server::pgbouncer(&db).await;
    let t = TestTable::simple("t");
    let work = async |number: i32| {
        let mut pipeline = Pipeline::on_partition(&pgbouncer.url, json!({}), number).await;
        let id = i64::from(number);
        pipeline.apply([t.insert([int(id), text("large")])]).await;
        pipeline.apply(t.rekey([int(id)], [int(id + 10), UNCHANGED])).await;
        assert_eq!(codes(&pipeline.deliver([t.update([int(id), UNCHANGED])]).await), ["missing_row"]);
    };
    tokio::join!(work(0), work(1));
    assert_eq!(db.table("t").await, ["10|large", "11|large"]);

    let mut url = pgbouncer.url.clone();
    url.set_password(Some("wrong")).unwrap();
    assert_eq!(sink(&url, json!({})).prepare().await.unwrap_err().code, code::CREDENTIALS);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_several_hosts_the_first_that_takes_writes_is_used() {
    let db = Database::new("").await;
    // Bound but not listening, so that it refuses.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = db.url.as_str().replace('@', &format!("@{},", down.local_addr().unwrap()));
    let with = |attributes| {
        let config = json!({"url": format!("{url}?target_session_attrs={attributes}")});
        deltafan_postgres::PostgresSink::new("pipeline", "replica", serde_json::from_value(config).unwrap()).unwrap()
    };
    for attributes in ["any", "read-write", "primary", "prefer-standby"] {
        with(attributes).prepare().await.unwrap();
    }
    db.run("ALTER DATABASE <name> SET default_transaction_read_only = on").await;
    let failure = with("read-write").prepare().await.unwrap_err();
    assert_eq!(failure.class, deltafan_core::Class::Outage);
    assert!(
        failure.message.contains("host 1: cannot reach") && failure.message.contains("host 2: the server is not"),
        "{failure}"
    );
}
