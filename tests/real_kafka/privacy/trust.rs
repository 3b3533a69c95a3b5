//! Which authorities the connections to PostgreSQL trust. `SSL_CERT_FILE` stands for the system's store.

use std::sync::Arc;

use deltafan_testkit::CertificateAuthority;
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::records::Table;

const REFUSED: &str = "UnknownIssuer";

/// The database's URL by way of a TLS proxy, whose certificate is from `authority`.
async fn behind_tls(database: &Database, authority: &CertificateAuthority) -> String {
    let (certificate, key) = authority.issue("127.0.0.1");
    let (chain, key) =
        (CertificateDer::from_pem_file(certificate).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![chain], key)
        .unwrap();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let mut url = Url::parse(&database.url).unwrap();
    let server = (url.host_str().unwrap().to_owned(), url.port().unwrap());
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (acceptor, server) = (acceptor.clone(), server.clone());
            tokio::spawn(async move {
                let _ssl_request = client.read_u64().await?;
                client.write_u8(b'S').await?;
                let (mut client, mut server) = (acceptor.accept(client).await?, TcpStream::connect(server).await?);
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    url.into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_private_authority_replaces_the_systems() {
    let (private, public, database) =
        (CertificateAuthority::new("private"), CertificateAuthority::new("public"), Database::new().await);
    let (ours, theirs) = (behind_tls(&database, &private).await, behind_tls(&database, &public).await);
    let (ca, system) = (private.file.to_str().unwrap(), public.file.to_str().unwrap());
    let mut pipeline = Pipeline::new();
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 5)]).await;

    let (bare_home, home) = (pipeline.file("bare"), pipeline.file("home"));
    std::fs::create_dir_all(home.join(".postgresql")).unwrap();
    std::fs::copy(ca, home.join(".postgresql/root.crt")).unwrap();
    let environment = [("SSL_CERT_FILE", system), ("HOME", bare_home.to_str().unwrap()), ("PGSSLROOTCERT", "")];
    let (in_variable, in_home) = ([("PGSSLROOTCERT", ca)], [("HOME", home.to_str().unwrap())]);
    let (ca_file, in_url) = (format!("tls.ca_file = '{ca}'"), format!("verify-ca&sslrootcert={ca}"));
    let base = pipeline.config.clone();
    let config = |url: &str, keys: &str| format!("{base}[sinks.replica]\ntype = 'postgres'\nurl = '{url}'\n{keys}\n");

    for (url, mode, keys, variables, refusal) in [
        (&ours, "verify-ca", &*ca_file, &[][..], None),
        (&theirs, "verify-ca", &ca_file, &[], Some(REFUSED)),
        (&theirs, "verify-full", &ca_file, &[], Some(REFUSED)),
        (&theirs, "require", &ca_file, &[], Some(REFUSED)),
        (&ours, &in_url, "", &[], None),
        (&theirs, &in_url, "", &[], Some(REFUSED)),
        (&ours, "verify-ca", "", &in_variable, None),
        (&theirs, "verify-full", "", &in_variable, Some(REFUSED)),
        (&ours, "verify-ca", "", &in_home, None),
        (&theirs, "verify-full", "", &[], None),
        (&theirs, "verify-full&sslrootcert=system", "", &in_variable, None),
        (&ours, "prefer", "", &[("PGSSLROOTCERT", "system")], Some(REFUSED)),
        (&theirs, "verify-ca&sslrootcert=system", "", &[], Some("no private authority")),
        (&theirs, "verify-ca", "", &[], Some("no private authority")),
    ] {
        pipeline.config = config(&format!("{url}?sslmode={mode}"), keys);
        let output = pipeline.spawn_with(&["check"], &[&environment, variables].concat()).wait().await;
        assert_eq!(output.code, Some(refusal.is_some().into()), "{mode} {keys} {variables:?}\n{}", output.stdout);
        output.expect_texts(refusal.as_slice());
    }

    pipeline.config = config(&format!("{ours}?sslmode=verify-ca"), &ca_file);
    pipeline.catch_up().await;
    assert_eq!(database.text("select id, amount from payments").await, "1|5");
    let verify = ["verify", "--sink", "replica", "--source", &format!("{theirs}?sslmode={in_url}")];
    pipeline.spawn_with(&verify, &environment).wait().await.expect_texts(&[REFUSED]);
}
