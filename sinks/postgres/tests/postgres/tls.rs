//! Real handshakes with a private server.

use deltafan_core::{Class, Sink, code};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use crate::support::servers::Server;
use crate::support::{Database, sink};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_sides_are_verified() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (certificate, key) = ours.issue("127.0.0.1");
    let server = Server::postgres_with_tls(&Database::new("").await, &ours.0.pem(), &certificate, &key).await;
    let folder = TempDir::new().unwrap();
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    };
    let (ca, wrong_ca) = (file("ca", &ours.0.pem()), file("wrong_ca", &theirs.0.pem()));
    let identity = |name: &str, (certificate, key): (String, String)| {
        let (cert_file, key_file) = (file(name, &certificate), file(&format!("{name}.key"), &key));
        json!({"ca_file": ca, "cert_file": cert_file, "key_file": key_file})
    };
    let stranger = identity("stranger", theirs.issue("postgres"));
    let port = server.url.port().unwrap();

    for (host, rest, tls, is_accepted) in [
        ("127.0.0.1", "postgres", json!({"ca_file": ca}), true),
        ("127.0.0.1", "postgres", json!({"ca_file": wrong_ca}), false),
        ("127.0.0.1", "postgres?sslmode=require", json!({}), false),
        ("127.0.0.1", "postgres?sslmode=prefer", json!({}), true),
        ("127.0.0.1", "postgres?hostaddr=127.0.0.1", json!({}), false),
        ("localhost", "postgres", json!({"ca_file": ca}), false),
        ("localhost", "postgres?sslmode=verify-ca", json!({"ca_file": ca}), true),
        ("127.0.0.1", "template1", identity("client", ours.issue("postgres")), true),
        ("127.0.0.1", "template1", stranger.clone(), false),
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

    let rotating = sink(&server.url.join("template1").unwrap(), json!({"tls": stranger}));
    assert!(rotating.prepare().await.is_err());
    identity("stranger", ours.issue("postgres"));
    assert_eq!(rotating.prepare().await, Ok(()));
}
