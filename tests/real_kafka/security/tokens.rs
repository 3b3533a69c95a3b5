//! Logins by a token: OIDC against the real broker, and what MSK's IAM login sends.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::broker::{Broker, pipeline_at};
use crate::support::eventually;
use crate::support::pipeline::{Pipeline, Process, deltafan};
use crate::support::receiver::Receiver;

const SECRET: &str = "oidc-secret-93b1";
const LIFETIME: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Provider {
    is_down: bool,
    issued: Vec<String>,
}

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    origin
}

async fn issue(
    State(provider): State<Arc<Mutex<Provider>>>,
    headers: HeaderMap,
    form: String,
) -> Result<Json<Value>, StatusCode> {
    let mut provider = provider.lock().unwrap();
    if provider.is_down {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    if headers["authorization"] != format!("Basic {}", STANDARD.encode(format!("deltafan:{SECRET}"))) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let scope = form.strip_prefix("grant_type=client_credentials&scope=").ok_or(StatusCode::BAD_REQUEST)?;
    let expiry = (SystemTime::now() + LIFETIME).duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    let parts = [json!({"alg": "none"}), json!({"sub": "trusted", "scope": scope, "exp": expiry})];
    let token = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat();
    provider.issued.push(token.clone());
    Ok(Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME.as_secs()})))
}

async fn with_oidc(broker: &Broker, secret: &str, scope: &str) -> (Pipeline, Arc<Mutex<Provider>>) {
    let provider = Arc::default();
    let origin = serve(Router::new().route("/token", post(issue)).with_state(Arc::clone(&provider))).await;
    let pipeline = broker.with_sasl(&format!(
        "'sasl.mechanism' = 'OAUTHBEARER'
        'sasl.oauthbearer.method' = 'oidc'
        'sasl.oauthbearer.token.endpoint.url' = '{origin}/token'
        'sasl.oauthbearer.client.id' = 'deltafan'
        'sasl.oauthbearer.client.secret' = '{secret}'
        'sasl.oauthbearer.scope' = '{scope}'
        'sasl.oauthbearer.extensions' = 'logicalCluster=lkc-1,identityPoolId=pool-1'"
    ));
    (pipeline, provider)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_pipeline_runs_through_three_token_lifetimes_and_an_outage_of_the_provider() {
    let (broker, receiver) = (Broker::shared().await, Receiver::up());
    let (pipeline, provider) = with_oidc(&broker, SECRET, "kafka").await;
    let pipeline = pipeline.with("[log]\nlevel = 'debug'").with_sink("erp", "webhook", &receiver.url);
    let (mut payments, mut sent) = (broker.table(&pipeline).await, 0);
    let (run, began) = (pipeline.spawn(&["run"]), Instant::now());
    while began.elapsed() < 3 * LIFETIME {
        sent += 1;
        broker.produce(payments.insert(sent, 0)).await;
        receiver.wait_for(sent as usize).await;
        tokio::time::sleep(LIFETIME / 6).await;
    }
    assert!(provider.lock().unwrap().issued.len() > 3);

    provider.lock().unwrap().is_down = true;
    run.wait_for_log("without a token: the token endpoint").await;
    broker.produce(payments.raw(0, Some(b"no change"))).await;
    broker.produce(payments.insert(sent + 1, 0)).await;
    provider.lock().unwrap().is_down = false;

    eventually("the last change has come", async || {
        receiver.accepted().iter().any(|it| it["data"]["key"]["id"] == sent + 1)
    })
    .await;
    assert!(broker.letter_headers(&pipeline).await.contains("not valid JSON"));
    let log = run.stop().await.stderr;
    assert!(!log.contains("blocked"), "{log}");
    assert!(!log.contains(SECRET) && provider.lock().unwrap().issued.iter().all(|token| !log.contains(token)));
    let ids: std::collections::BTreeSet<_> =
        receiver.accepted().iter().map(|it| it["data"]["key"]["id"].as_i64()).collect();
    assert_eq!(ids.len(), sent as usize + 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_wrong_secret_and_a_token_that_the_broker_refuses_are_named() {
    let (broker, receiver) = (Broker::shared().await, Receiver::up());
    let refused = async |secret, scope, cause| {
        let pipeline = with_oidc(&broker, secret, scope).await.0.with_sink("erp", "webhook", &receiver.url);
        pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&[cause]);
    };
    tokio::join!(
        refused("mistaken", "kafka", "sasl.oauthbearer.client.id"),
        refused(SECRET, "other", "insufficient_scope")
    );
}

/// A proxy to a broker, which keeps what clients send.
async fn recording_proxy(broker: String, sent: Arc<Mutex<Vec<u8>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ((mut from_client, mut to_client), sent) = (client.into_split(), sent.clone());
            let (mut from_broker, mut to_broker) = TcpStream::connect(&broker).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                    sent.lock().unwrap().extend(&buffer[..length]);
                    to_broker.write_all(&buffer[..length]).await.ok();
                }
            });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn the_iam_login_sends_a_token_signed_with_a_containers_credentials() {
    let (broker, receiver, sent) = (Broker::shared().await, Receiver::up(), Arc::<Mutex<Vec<u8>>>::default());
    let address = recording_proxy(broker.plain_sasl_address.clone(), sent.clone()).await;
    let login = "security.protocol = 'SASL_PLAINTEXT'\nsasl.mechanism = 'AWS_MSK_IAM'";
    let pipeline = pipeline_at(&address, login).with_sink("erp", "webhook", &receiver.url);
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(3_600)).to_string();
    let keys = json!({"AccessKeyId": "AKIDTEST", "SecretAccessKey": SECRET, "Token": "a/b", "Expiration": expiry});
    let endpoint = serve(Router::new().route("/keys", get(Json(keys)))).await + "/keys";
    let check = async |endpoint: Option<&str>| {
        let mut command = deltafan();
        command.env_clear().env("HOME", pipeline.file("home")).args(["check", "--config"]).arg(pipeline.write_config());
        command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "eu-west-1")]);
        command.envs(endpoint.map(|url| ("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)));
        Process::start(&mut command, Arc::new(tempfile::tempdir().unwrap())).wait().await.expect_code(1)
    };

    // Only MSK takes such a token.
    let (without, with) = tokio::join!(check(None), check(Some(&endpoint)));
    without.expect_texts(&["no AWS credentials were found"]);
    with.expect_texts(&["check the sasl.* settings"]);
    let sent = String::from_utf8_lossy(&sent.lock().unwrap()).into_owned();
    let token = sent.split("auth=Bearer ").nth(1).unwrap().split('\u{1}').next().unwrap();
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
    assert!(url.contains("X-Amz-Credential=AKIDTEST%2F") && url.contains("X-Amz-Security-Token=a%2Fb"), "{url}");
}
