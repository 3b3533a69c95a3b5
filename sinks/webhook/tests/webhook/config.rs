//! Settings that are refused before anything connects.

use deltafan_core::StreamSink;
use deltafan_webhook::{Config, WebhookSink};
use serde_json::json;

use crate::support::*;

const URL: &str = "http://127.0.0.1/hunter2";

#[test]
fn limits_come_from_the_settings() {
    let limits = |config| {
        let limits = sink(config).limits();
        (limits.batch.get(), limits.in_flight.get(), limits.per_second.map(u32::from))
    };
    assert_eq!(limits(json!({"url": URL})), (1, 16, None));
    assert_eq!(limits(json!({"url": URL, "max_in_flight": 2, "rate_limit": 50})), (1, 2, Some(50)));
}

#[test]
fn a_wrong_setting_is_named_with_a_fix_and_without_its_secret() {
    let oauth2 = |url| json!({"token_url": url, "client_id": "id", "client_secret": "hunter2"});
    for (config, key) in [
        (json!({"url": "hunter2"}), "url"),
        (json!({"url": "hunter2://127.0.0.1"}), "url"),
        (json!({"url": URL, "secret": "hunter2A"}), "secret"),
        (json!({"url": URL, "secret": "whsec_"}), "secret"),
        (json!({"url": URL, "secret": ["whsec_AAAA", "whsec_hunter2!"]}), "secret[1]"),
        (json!({"url": URL, "headers": {"Webhook-Id": "hunter2"}}), "headers.webhook-id"),
        (json!({"url": URL, "headers": {"Content-Length": "hunter2"}}), "headers.content-length"),
        (json!({"url": URL, "headers": {"x-key": "hunter2\n"}}), "headers.x-key"),
        (json!({"url": URL, "headers": {"x-key: hunter2": ""}}), "headers"),
        (json!({"url": URL, "headers": {"authorization": "hunter2"}, "oauth2": oauth2(URL)}), "oauth2"),
        (json!({"url": URL, "oauth2": oauth2("hunter2")}), "oauth2.token_url"),
        (json!({"url": URL, "proxy": "socks5://a:hunter2@127.0.0.1"}), "proxy"),
        (json!({"url": URL, "statuses": {"4xx": "rejected"}}), "statuses.4xx"),
        (json!({"url": URL, "timeout": "0s"}), "timeout"),
        (json!({"url": URL, "timeout": "2s", "connect_timeout": "2s"}), "connect_timeout"),
        (json!({"url": URL, "tls": {"cert_file": "client.pem"}}), "tls.key_file"),
    ] {
        let failure = WebhookSink::new(serde_json::from_value(config).unwrap()).err().expect(key);
        assert!(failure.fix.is_some() && failure.to_string().contains(key), "{failure}");
        assert!(!failure.to_string().contains("hunter2"), "{failure}");
    }
}

#[test]
fn an_empty_list_of_secrets_does_not_turn_signing_off() {
    assert!(serde_json::from_value::<Config>(json!({"url": URL, "secret": []})).is_err());
}
