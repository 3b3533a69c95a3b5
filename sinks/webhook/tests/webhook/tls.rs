//! Real handshakes.

use std::sync::Arc;

use deltafan_core::{Class, code};
use deltafan_webhook::WebhookSink;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};

use crate::support::*;

const REFUSED: (Class, &str) = (Class::Blocked, code::TLS);

/// The URL of a receiver with a certificate for `name`. With `clients`, it asks for one of that authority's.
async fn https(authority: &CertificateAuthority, name: &str, clients: Option<&CertificateAuthority>) -> String {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&clients.file).unwrap()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().unwrap()
    });
    let (cert, key) = authority.issue(name);
    let (cert, key) = (CertificateDer::from_pem_file(cert).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![cert], key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let backend = Receiver::answering(200).await.url.replace("http://", "");
    let url = raw_server(move |stream| {
        let (handshake, backend) = (acceptor.accept(stream).into_fallible(), backend.clone());
        async move {
            match handshake.await {
                Ok(mut stream) => {
                    let mut backend = TcpStream::connect(backend).await.unwrap();
                    let _ = tokio::io::copy_bidirectional(&mut stream, &mut backend).await;
                }
                // Closing at once could reset the connection before the client has read the alert.
                Err((_, stream)) => stall(stream).await,
            }
        }
    });
    url.await.replace("http:", "https:")
}

#[tokio::test]
async fn a_server_is_trusted_only_with_the_right_authority_and_name() {
    let (ours, other) = (CertificateAuthority::new("ours"), CertificateAuthority::new("other"));
    let url = https(&ours, "127.0.0.1", None).await;
    send(&sink(json!({"url": url, "tls": {"ca_file": ours.file}}))).await.unwrap();

    assert_eq!(failure(&sink(json!({"url": url}))).await, REFUSED);
    assert_eq!(failure(&sink(json!({"url": url, "tls": {"ca_file": other.file}}))).await, REFUSED);
    let misnamed = https(&ours, "elsewhere.test", None).await;
    assert_eq!(failure(&sink(json!({"url": misnamed, "tls": {"ca_file": ours.file}}))).await, REFUSED);
}

#[tokio::test]
async fn a_client_certificate_is_presented_and_a_wrong_one_blocks() {
    let (ours, other) = (CertificateAuthority::new("ours"), CertificateAuthority::new("other"));
    let url = https(&ours, "127.0.0.1", Some(&ours)).await;
    let client = |authority: &CertificateAuthority| {
        let (cert, key) = authority.issue("client");
        sink(json!({"url": url, "tls": {"ca_file": ours.file, "cert_file": cert, "key_file": key}}))
    };
    send(&client(&ours)).await.unwrap();

    assert_eq!(failure(&client(&other)).await, REFUSED);
    assert_eq!(failure(&sink(json!({"url": url, "tls": {"ca_file": ours.file}}))).await, REFUSED);
}

#[test]
fn files_that_do_not_fit_are_refused_at_once() {
    let authority = CertificateAuthority::new("ours");
    let ((cert, key), (_, other_key)) = (authority.issue("a"), authority.issue("b"));
    for tls in [
        json!({"ca_file": key}),
        json!({"cert_file": cert, "key_file": other_key}),
        json!({"cert_file": cert, "key_file": cert}),
    ] {
        let config = serde_json::from_value(json!({"url": "https://127.0.0.1", "tls": tls})).unwrap();
        assert_eq!(WebhookSink::new(config).err().unwrap().code, code::TLS);
    }
}
