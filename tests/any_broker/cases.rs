//! The replica equals the source for each recorded case, however the stream is cut into runs.

use crate::support::cases::Case;
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;

async fn replicate(name: &str, encoding: &str) {
    let case = Case::open(name);
    for (target, pieces) in case.targets.iter().zip([3, 1]) {
        let replica = Database::new().await;
        if target == "prepared" {
            replica.sql(&case.read("replica.sql")).await;
        }
        let toml = |(key, value): (&String, &String)| format!("'{key}' = '{value}'\n");
        let pipeline = Pipeline::new()
            .with(format!("[source.connector]\n{}", case.connector.iter().map(toml).collect::<String>()))
            .with_sink("replica", "postgres", &replica.url)
            .with(case.sink.iter().map(toml).collect::<String>());
        let records = case.records(encoding, &pipeline).await;
        for piece in records.chunks(records.len().div_ceil(pieces)) {
            kafka::produce(piece).await;
            pipeline.catch_up().await;
        }
        assert_eq!(pipeline.dead_letters(), []);
        case.assert_equal(&replica, target).await;
    }
}

macro_rules! cases {
    ($($test:ident: $name:literal, $encoding:literal;)*) => {$(
        #[tokio::test]
        #[ignore = "needs Kafka and PostgreSQL"]
        async fn $test() {
            replicate($name, $encoding).await;
        }
    )*};
}

cases! {
    keyless: "keyless", "json";
    keys: "keys", "json";
    names: "names", "json";
    null_over_default: "null-over-default", "json";
    payments: "payments", "json";
    resend: "resend", "json";
    rich_types: "rich-types", "json";
    scalars: "scalars", "json";
    scalars_string_modes: "scalars-string-modes", "json";
    schema_change: "schema-change", "json";
    toast: "toast", "json";
    // The built-in broker gives every topic four partitions.
    truncate_on_real_kafka: "truncate", "json";
    unique_handover: "unique-handover", "json";
}
