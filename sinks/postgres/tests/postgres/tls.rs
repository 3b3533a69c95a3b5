//! Real handshakes with a private server.

use deltafan_core::{Class, Sink, code};
use deltafan_testkit::CertificateAuthority;
use serde_json::json;

use crate::support::servers::Server;
use crate::support::{Database, sink};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_sides_are_verified() {
    let (ours, theirs) = (CertificateAuthority::new("ours"), CertificateAuthority::new("theirs"));
    let server = Server::postgres_with_tls(&Database::new("").await, &ours).await;
    let (ca, wrong_ca) = (&ours.file, &theirs.file);
    let identity = |(cert_file, key_file)| json!({"ca_file": ca, "cert_file": cert_file, "key_file": key_file});
    let untrusted = theirs.issue("postgres");
    let port = server.url.port().unwrap();
    let (certificate, key) = ours.issue("postgres");
    let [root, certificate, key] = [ca, &certificate, &key].map(|file| file.display());
    let as_for_libpq = format!("template1?sslrootcert={root}&sslcert={certificate}&sslkey={key}");

    for (host, rest, tls, is_accepted) in [
        ("127.0.0.1", "postgres", json!({"ca_file": ca}), true),
        ("127.0.0.1", "postgres", json!({"ca_file": wrong_ca}), false),
        ("127.0.0.1", "postgres?sslmode=require", json!({}), false),
        ("127.0.0.1", "postgres?sslmode=prefer", json!({}), true),
        ("127.0.0.1", "postgres?hostaddr=127.0.0.1", json!({}), false),
        ("localhost", "postgres", json!({"ca_file": ca}), false),
        ("localhost", "postgres?sslmode=verify-ca", json!({"ca_file": ca}), true),
        ("localhost", "postgres?sslmode=verify-ca", json!({"ca_file": wrong_ca}), false),
        ("127.0.0.1", &as_for_libpq, json!({}), true),
        ("127.0.0.1", "template1", identity(ours.issue("postgres")), true),
        ("127.0.0.1", "template1", identity(untrusted.clone()), false),
        ("127.0.0.1", "template1", json!({"ca_file": ca}), false),
    ] {
        let url = format!("postgres://postgres@{host}:{port}/{rest}").parse().unwrap();
        let result = sink(&url, json!({"tls": tls})).prepare().await;
        let outcome = result.as_ref().map_err(|failure| (failure.class, failure.code)).copied();
        assert_eq!(
            outcome,
            if is_accepted { Ok(()) } else { Err((Class::Blocked, code::TLS)) },
            "{url} {tls}: {result:?}"
        );
    }

    let rotating = sink(&server.url.join("template1").unwrap(), json!({"tls": identity(untrusted.clone())}));
    assert!(rotating.prepare().await.is_err());
    let (certificate, key) = ours.issue("postgres");
    std::fs::rename(certificate, untrusted.0).unwrap();
    std::fs::rename(key, untrusted.1).unwrap();
    assert_eq!(rotating.prepare().await, Ok(()));
}
