//! The scenarios that every stream sink must pass.

use std::time::Duration;

use axum::http::Method;
use deltafan_core::Class;
use deltafan_testkit::stream_sink::{Received, TestDestination};
use deltafan_testkit::{NetworkFault, TcpProxy, stream_sink_tests};
use deltafan_webhook::WebhookSink;
use serde_json::json;

use crate::support::*;

stream_sink_tests!(ProxiedReceiver);

struct ProxiedReceiver {
    receiver: Receiver,
    proxy: TcpProxy,
}

impl TestDestination for ProxiedReceiver {
    type Sink = WebhookSink;

    const DOWN_CODE: &str = "disconnected";
    const HANG_FAILURE: (Class, &str) = (Class::Outage, "timeout");

    async fn start() -> Self {
        let receiver = Receiver::answering(200).await;
        Self { proxy: TcpProxy::start(&receiver.url).await, receiver }
    }

    fn sink(&self, timeout: Duration) -> WebhookSink {
        sink(json!({"url": self.proxy.url.as_str(), "timeout": format!("{timeout:?}")}))
    }

    async fn was_reached(&self) -> bool {
        self.proxy.has_had_clients().await
    }

    async fn was_changed(&self) -> bool {
        self.receiver.requests().iter().any(|request| request.method != Method::HEAD)
    }

    async fn take_received(&self) -> Vec<Received> {
        let writes = self.receiver.take_requests().into_iter().filter(|request| request.method != Method::HEAD);
        writes
            .map(|request| Received {
                id: request.header("webhook-id").unwrap().to_owned(),
                replay: request.header("deltafan-replay").map(str::to_owned),
                body: request.body.into(),
            })
            .collect()
    }

    async fn take_down(&self) {
        self.proxy.fail(NetworkFault::Cut);
    }

    async fn hang(&self) {
        self.proxy.fail(NetworkFault::Hang);
    }

    async fn restore(&self) {
        self.proxy.restore();
    }

    async fn await_no_connections(&self) {
        self.proxy.await_no_connections().await;
    }
}
