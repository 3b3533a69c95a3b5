//! `docs/guides/read-replica.md`, followed by an administrator who is no superuser, as on Amazon RDS or Cloud SQL.

use super::{Fixture, blocks};
use crate::support::database;
use crate::support::{clean_up, service, unique_name};

const GUIDE: &str = include_str!("../../../docs/guides/read-replica.md");

const SCHEMA: &str = "
    create table parents (id serial primary key);
    create table children (id serial primary key, parent int references parents);
    insert into parents default values;
    insert into children (parent) values (1)";

/// The start of the names of a test's roles and of its database, which go when it is dropped.
struct Names(String);

impl Names {
    fn url(&self, role: &str, database: &str) -> String {
        let mut url = reqwest::Url::parse(&service("POSTGRES_URL")).unwrap();
        url.set_username(&format!("{}_{role}", self.0)).unwrap();
        url.set_password(Some("choose one")).unwrap();
        url.set_path(database);
        url.into()
    }

    async fn run_each(&self, statements: &str, (role, database): (&str, &str)) {
        for statement in statements.lines() {
            let own = |statement: String, name| statement.replace(&format!(" {name}"), &format!(" {}_{name}", self.0));
            let statement = ["deltafan", "reporting", "reader", "analyst"].into_iter().fold(statement.into(), own);
            database::query(&self.url(role, database), &statement).await.expect(&statement);
        }
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        let roles =
            ["deltafan", "reader", "analyst", "admin"].map(|role| format!("drop role if exists {}_{role}", self.0));
        clean_up(async || {
            for statement in [format!("drop database {}_reporting with (force)", self.0)].iter().chain(&roles) {
                database::query(&service("POSTGRES_URL"), statement).await.ok();
            }
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn the_guide_needs_no_superuser_and_the_promotion_adds_the_foreign_keys() {
    let (names, mut fixture) = (Names(unique_name()), Fixture::new(SCHEMA, "").await);
    let (admin, reporting) = (format!("{}_admin", names.0), format!("{}_reporting", names.0));
    let hosted = format!(
        "create role {admin} login createrole createdb password 'choose one';
         grant pg_monitor, pg_read_all_data to {admin} with admin option"
    );
    fixture.source.sql(&hosted).await;
    let sql = Vec::from_iter(blocks(GUIDE).filter(|(language, _)| *language == "sql").map(|(_, text)| text));
    names.run_each(&format!("{}{}create role analyst", sql[0], sql[1]), ("admin", "postgres")).await;
    let (replica, source) = (names.url("deltafan", &reporting), names.url("reader", &fixture.source.name));
    fixture.pipeline.config = blocks(GUIDE).find(|(language, _)| *language == "toml").unwrap().1.into();
    for name in ["dbserver1", "reporting"] {
        fixture.pipeline.config = fixture.pipeline.config.replace(name, &fixture.pipeline.name);
    }
    let run = async |line: &str| {
        let variables = [("REPLICA_URL", &*replica), ("DELTAFAN_SOURCE_URL", &source)];
        fixture.pipeline.spawn_with(&Vec::from_iter(line.split_whitespace().skip(1)), &variables).wait().await
    };

    let _connector = fixture.connector(&[]).await;
    for line in blocks(GUIDE).flat_map(|(_, text)| text.lines()).filter(|line| line.starts_with("deltafan ")) {
        run(line.split('#').next().unwrap()).await.expect_code(0);
    }
    names.run_each(sql[2], ("deltafan", &reporting)).await;

    let orphan = "set session_replication_role = replica; insert into children (parent) values (7)";
    fixture.source.sql(orphan).await;
    let promote = "deltafan replica promote --sink replica";
    run(promote).await.expect_code(1).expect_texts(&["has not taken every change"]);
    run("deltafan run --until-caught-up").await.expect_code(0);
    run(promote).await.expect_code(1).expect_texts(&["foreign key children_parent_fkey"]);
    fixture.source.sql("delete from children where parent = 7").await;
    let sink = fixture.pipeline.spawn_with(&["run"], &[("REPLICA_URL", &replica)]);
    sink.wait_for_log("assigned").await;
    run(promote).await.expect_code(0).expect_texts(&["1 foreign keys hold", "children_id_seq goes on at 3"]);
    let refusal = database::query(&replica, "insert into children (parent) values (7)").await.unwrap_err();
    assert!(refusal.to_string().contains("children_parent_fkey"), "{refusal}");
}
