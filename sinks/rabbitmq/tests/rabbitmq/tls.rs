//! Real handshakes, with a private node that asks for a client certificate.

use deltafan_core::{Class, code};
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn both_sides_verify_certificates_and_refuse_a_wrong_one() {
    let (ours, other) = (CertificateAuthority::new("ours"), CertificateAuthority::new("other"));
    let (cert, key) = ours.issue("127.0.0.1");
    let node = Node::start(|address| {
        [
            "listeners.tcp = none".to_owned(),
            format!("listeners.ssl.default = {address}"),
            format!("ssl_options.cacertfile = {}", ours.file.display()),
            format!("ssl_options.certfile = {}", cert.display()),
            format!("ssl_options.keyfile = {}", key.display()),
            "ssl_options.verify = verify_peer".to_owned(),
            "ssl_options.fail_if_no_peer_cert = true".to_owned(),
        ]
        .join("\n")
    })
    .await;

    let publish = async |host: &str, trusted: Option<&CertificateAuthority>, issuer: Option<&CertificateAuthority>| {
        let (cert, key) = issuer.map(|issuer| issuer.issue("client")).unzip();
        let tls = json!({"ca_file": trusted.map(|authority| &authority.file), "cert_file": cert, "key_file": key});
        let url = format!("amqps://guest:guest@{host}:{}/%2f", node.port);
        let sink = sink(json!({"url": url, "exchange": "payments", "queues": [{"name": "fraud"}], "tls": tls}));
        send(&sink, &payments(0..1)).await.remove(0)
    };
    assert_eq!(publish("127.0.0.1", Some(&ours), Some(&ours)).await, Ok(()));

    for (host, trusted) in [("127.0.0.1", None), ("127.0.0.1", Some(&other)), ("localhost", Some(&ours))] {
        assert_eq!(publish(host, trusted, Some(&ours)).await, Err((Class::Blocked, code::TLS)));
    }
    // The class depends on whether the broker's alert or its reset comes first.
    for issuer in [None, Some(&other)] {
        let outcome = publish("127.0.0.1", Some(&ours), issuer).await;
        assert!(matches!(outcome, Err((Class::Blocked | Class::Outage, code::TLS))), "{outcome:?}");
    }
}
