//! Settings that are refused before anything connects.

use deltafan_rabbitmq::RabbitSink;
use serde_json::json;

use crate::support::*;

#[test]
fn a_wrong_setting_is_named_with_a_fix_and_without_the_password() {
    let (long, authority) = ("x".repeat(256), CertificateAuthority::new("ours"));
    let ((cert, key), (_, other_key)) = (authority.issue("a"), authority.issue("b"));
    let amqps = "amqps://user:hunter2@127.0.0.1";
    for (overrides, key) in [
        (json!({"url": "hunter2"}), "url"),
        (json!({"url": "http://user:hunter2@127.0.0.1"}), "url"),
        (json!({"url": "amqp://user:12/hunter2@127.0.0.1"}), "url"),
        (json!({"exchange": ""}), "exchange"),
        (json!({"exchange": long}), "exchange"),
        (json!({"timeout": "0s"}), "timeout"),
        (json!({"declare": false, "queues": [{"name": "q"}]}), "declare"),
        (json!({"queues": [{"name": "q"}, {"name": ""}]}), "queues[1].name"),
        (json!({"queues": [{"name": "q", "bindings": []}]}), "queues[0].bindings"),
        (json!({"queues": [{"name": "q", "bindings": [long]}]}), "queues[0].bindings"),
        (json!({"queues": [{"name": "q", "arguments": {"x-queue-type": "stream"}}]}), "queues[0].type"),
        (json!({"tls": {"ca_file": cert}}), "amqps://"),
        (json!({"url": amqps, "tls": {"ca_file": key}}), "tls.ca_file"),
        (json!({"url": amqps, "tls": {"cert_file": cert, "key_file": other_key}}), "tls.key_file"),
    ] {
        let mut config = json!({"url": "amqp://user:hunter2@127.0.0.1", "exchange": "payments"});
        config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        let failure = RabbitSink::new(serde_json::from_value(config).unwrap()).err().expect(key);
        assert!(failure.fix.is_some() && failure.to_string().contains(key), "{failure}");
        assert!(!failure.to_string().contains("hunter2"), "{failure}");
    }
}
