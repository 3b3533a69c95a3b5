//! Wrong sources and wrong usage.

use super::Fixture;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_wrong_source_is_refused_without_being_shown() {
    let fixture = Fixture::new("[sinks.erp]\ntype = 'webhook'\nurl = 'http://127.0.0.1:1'").await;
    let mut wrong_password = reqwest::Url::parse(&fixture.source.url).unwrap();
    wrong_password.set_password(Some("hunter2")).unwrap();
    for (sink, source, code, text) in [
        ("replica", "mysql://ann:hunter2@127.0.0.1/shop", 2, "--source: the url is not a PostgreSQL URL"),
        ("erp", fixture.source.url.as_str(), 2, "sink \"erp\" is no replica"),
        ("replica", wrong_password.as_str(), 1, "the source: PostgreSQL refused the login"),
        // A replica always equals itself.
        ("replica", fixture.replica.url.as_str(), 1, "the source has no logical replication slot"),
    ] {
        let output = fixture.pipeline.command(&["verify", "--sink", sink, "--source", source]).await;
        assert!(!output.expect_code(code).expect_texts(&[text]).stderr.contains("hunter2"));
    }
    fixture
        .pipeline
        .command(&["verify", "--sink", "replica"])
        .await
        .expect_code(2)
        .expect_texts(&["DELTAFAN_SOURCE_URL"]);
}
