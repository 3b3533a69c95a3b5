//! The replica equals the source for each recording, however the stream is cut into runs.

use futures_util::future::OptionFuture;

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;
use crate::support::registry::Registry;

async fn replicate(name: &str, encoding: &str) {
    let recording = Recording::open(name);
    let registry = OptionFuture::from(recording.schemas(encoding).map(Registry::on_loopback)).await;
    // For these, only an existing table can say what a value's type is.
    let needs_table = ["json-bare", "protobuf"].contains(&encoding);
    let targets = recording.targets.iter().filter(|target| !needs_table || *target == "prepared");
    for (target, pieces) in targets.zip([3, 1]) {
        let replica = Database::new().await;
        if target == "prepared" {
            replica.sql(&recording.read("replica.sql")).await;
        }
        let toml = |(key, value): (&String, &String)| format!("'{key}' = '{value}'\n");
        let pipeline = Pipeline::new()
            .with(registry.as_ref().map(Registry::table).unwrap_or_default())
            .with(format!("[source.connector]\n{}", recording.connector.iter().map(toml).collect::<String>()))
            .with_sink("replica", "postgres", &replica.url)
            .with(recording.sink.iter().map(toml).collect::<String>());
        let records = recording.records(encoding, &pipeline).await;
        for piece in records.chunks(records.len().div_ceil(pieces)) {
            kafka::produce(piece).await;
            pipeline.catch_up().await;
        }
        assert_eq!(pipeline.dead_letters(), []);
        recording.assert_equal(&replica, target).await;
    }
}

macro_rules! recordings {
    ($($test:ident: $name:literal, $encoding:literal;)*) => {$(
        #[tokio::test]
        #[ignore = "needs Kafka and PostgreSQL"]
        async fn $test() {
            replicate($name, $encoding).await;
        }
    )*};
}

// The built-in broker gives every topic four partitions, on which a truncate blocks.
recordings! {
    keyless_json: "keyless", "json";
    keys_avro: "keys", "avro";
    keys_json_bare: "keys", "json-bare";
    keys_json: "keys", "json";
    mysql_avro: "mysql", "avro";
    mysql_json: "mysql", "json";
    mysql_protobuf: "mysql", "protobuf";
    names_json: "names", "json";
    null_over_default_json_bare: "null-over-default", "json-bare";
    null_over_default_json: "null-over-default", "json";
    payments_avro: "payments", "avro";
    payments_flat_rewrite: "payments", "flat-rewrite";
    payments_flat: "payments", "flat";
    payments_json_bare: "payments", "json-bare";
    payments_json: "payments", "json";
    resend_json: "resend", "json";
    rich_types_avro: "rich-types", "avro";
    rich_types_json_schema: "rich-types", "json-schema";
    rich_types_json: "rich-types", "json";
    scalars_string_modes_json_bare: "scalars-string-modes", "json-bare";
    scalars_string_modes_json: "scalars-string-modes", "json";
    scalars_avro: "scalars", "avro";
    scalars_flat: "scalars", "flat";
    scalars_json_bare: "scalars", "json-bare";
    scalars_json_schema: "scalars", "json-schema";
    scalars_json: "scalars", "json";
    scalars_protobuf: "scalars", "protobuf";
    schema_change_avro: "schema-change", "avro";
    schema_change_json: "schema-change", "json";
    toast_avro: "toast", "avro";
    toast_json_bare: "toast", "json-bare";
    toast_json: "toast", "json";
    truncate_avro_on_real_kafka: "truncate", "avro";
    truncate_json_on_real_kafka: "truncate", "json";
    unique_handover_json: "unique-handover", "json";
}
