//! Avro, and the schema registry.

use std::net::SocketAddr;
use std::sync::Arc;

use deltafan_testkit::CertificateAuthority;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

use super::{changes_of, webhook};
use crate::support::kafka;
use crate::support::recordings::Recording;
use crate::support::registry::Registry;

const ALL_PAYMENTS: &str = "erp: 128 delivered";

async fn payments_registry() -> Registry {
    Registry::of(&Recording::open("payments")).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn avro_gives_the_same_values_as_json() {
    let registry = Registry::of(&Recording::open("rich-types")).await;
    let mut rows = Vec::new();
    for encoding in ["json", "avro"] {
        let (receiver, pipeline, records) = webhook(&registry.table(), "rich-types", encoding).await;
        kafka::produce(&records).await;
        pipeline.catch_up().await.expect_texts(&["erp: 6 delivered\n"]);
        rows.push([11, 12, 13, 21, 22, 23].map(|id| changes_of(&receiver, id)[0]["after"].clone()));
    }
    assert_eq!(rows[0], rows[1]);
    assert_eq!(registry.recording.lock().unwrap().requests, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_registry_that_is_down_is_waited_for() {
    let registry = payments_registry().await;
    registry.recording.lock().unwrap().is_down = true;
    let (_receiver, pipeline, records) = webhook(&registry.table(), "payments", "avro").await;
    kafka::produce(&records).await;
    let process = pipeline.spawn(&["run", "--until-caught-up"]);
    process.wait_for_log("waiting: the schema registry answered 503").await;
    registry.recording.lock().unwrap().is_down = false;
    process.wait().await.expect_code(0).expect_texts(&[ALL_PAYMENTS]);
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_unknown_id_damage_and_another_schemas_id_are_letters_that_say_so() {
    let registry = payments_registry().await;
    registry
        .recording
        .lock()
        .unwrap()
        .documents
        .insert("/schemas/ids/8000".into(), json!({"schema": "no schema", "schemaType": "PROTOBUF"}));
    let (_receiver, pipeline, records) = webhook(&registry.table(), "payments", "avro").await;
    let value = records[0].value.clone().unwrap();
    let with_id = |id: u32| [&[0][..], &id.to_be_bytes(), &value[5..]].concat();
    let bad = [with_id(7000), with_id(8000), value[..value.len() - 9].to_vec()];
    kafka::produce(&bad.map(|value| kafka::Record { value: Some(value), ..records[0].clone() })).await;
    kafka::produce(&records).await;
    let causes = ["schema 7000: the registry does not know it", "it is not a Protobuf schema", "not valid Avro"];
    pipeline.catch_up().await.expect_texts(&[ALL_PAYMENTS, "3 dead-lettered"]).expect_texts(&causes);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_missing_registry_a_wrong_url_and_wrong_credentials_block() {
    let registry = payments_registry().await;
    let (_receiver, mut pipeline, records) = webhook("", "payments", "avro").await;
    kafka::produce(&records).await;
    let (config, table) = (pipeline.config.clone(), registry.table());
    registry.recording.lock().unwrap().authorization = Some("Bearer s3cret".into());
    for (tables, fix) in [
        (String::new(), "set schema_registry.url"),
        (format!("{}\ntoken = 's3cret'", table.replace("/v7", "")), "check schema_registry.url"),
        (format!("{table}\ntoken = 'hunter2'"), "or its token"),
    ] {
        pipeline.config = format!("{config}{tables}");
        let output = pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&[fix]);
        assert!(!output.stderr.contains("hunter2"));
        pipeline.command(&["check"]).await.expect_code(1).expect_texts(&[fix]);
    }
    registry.recording.lock().unwrap().authorization = Some("Basic YWRhOnMzY3JldA==".into());
    pipeline.config = format!("{config}{table}\nusername = 'ada'\npassword = 's3cret'");
    pipeline.catch_up().await.expect_texts(&[ALL_PAYMENTS]);
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn references_are_followed() {
    let registry = payments_registry().await;
    {
        let documents = &mut registry.recording.lock().unwrap().documents;
        let envelope =
            documents.values_mut().find(|document| document["schema"].as_str().unwrap().contains("Envelope")).unwrap();
        let mut schema: Value = serde_json::from_str(envelope["schema"].as_str().unwrap()).unwrap();
        let source =
            std::mem::replace(&mut schema["fields"][2]["type"], "io.debezium.connector.postgresql.Source".into());
        *envelope =
            json!({"schema": schema.to_string(), "references": [{"name": "Source", "subject": "a/b c", "version": 3}]});
        documents.insert("/subjects/a%2Fb%20c/versions/3".into(), json!({"schema": source.to_string()}));
    }
    let (_receiver, pipeline, records) = webhook(&registry.table(), "payments", "avro").await;
    kafka::produce(&records).await;
    pipeline.catch_up().await.expect_texts(&[ALL_PAYMENTS]);
}

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_registrys_certificate_is_verified() {
    let authority = CertificateAuthority::new("registry");
    let bundle = authority.issue_bundle("127.0.0.1");
    let (certificate, key) = (CertificateDer::from_pem_file(&bundle), PrivateKeyDer::from_pem_file(&bundle));
    let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.unwrap()], key.unwrap())
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let registry = Registry::serve(&Recording::open("payments"), &origin, TlsListener(listener, Arc::new(tls).into()));

    let (_receiver, pipeline, records) = webhook("", "payments", "avro").await;
    kafka::produce(&records).await;
    let pipeline = pipeline.with(registry.table());
    pipeline
        .command(&["run", "--until-caught-up"])
        .await
        .expect_code(1)
        .expect_texts(&["TLS with the schema registry failed"]);
    pipeline
        .with(format!("tls.ca_file = '{}'", authority.file.display()))
        .catch_up()
        .await
        .expect_texts(&[ALL_PAYMENTS]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn keys_and_values_may_differ_in_format_unless_one_is_forced() {
    let registry = payments_registry().await;
    let (receiver, mut pipeline, records) = webhook(&registry.table(), "payments", "avro").await;
    let json_key = |record: &kafka::Record| kafka::Record { key: Some(br#"{"id":51}"#.to_vec()), ..record.clone() };
    kafka::produce(&[json_key(&records[0])]).await;
    pipeline.catch_up().await;
    assert_eq!(changes_of(&receiver, 51)[0]["after"]["amount"], 12);

    kafka::produce(&records[1..2]).await;
    pipeline.config = pipeline.config.replace("[source]\n", "[source]\nformat = 'json'\n");
    pipeline.catch_up().await.expect_texts(&["0 delivered, 1 dead-lettered", "source.format"]);
}
