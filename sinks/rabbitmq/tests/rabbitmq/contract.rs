//! The scenarios that every stream sink must pass.

use std::time::Duration;

use deltafan_core::Class;
use deltafan_rabbitmq::RabbitSink;
use deltafan_testkit::stream_sink::{Received, TestDestination};
use deltafan_testkit::{NetworkFault, TcpProxy, stream_sink_tests};
use lapin::message::Delivery;
use serde_json::json;

use crate::support::*;

stream_sink_tests!(ProxiedQueue, ignore = "needs RabbitMQ");

struct ProxiedQueue {
    queue: TestQueue,
    proxy: TcpProxy,
}

impl TestDestination for ProxiedQueue {
    type Sink = RabbitSink;

    const DOWN_CODE: &str = "unreachable";
    const HANG_FAILURE: (Class, &str) = (Class::Outage, "timeout");

    async fn start() -> Self {
        let queue = TestQueue::new("contract").await;
        Self { proxy: TcpProxy::start(&queue.url).await, queue }
    }

    fn sink(&self, timeout: Duration) -> RabbitSink {
        self.queue.sink(json!({"url": self.proxy.url.as_str(), "timeout": format!("{timeout:?}")}))
    }

    async fn was_reached(&self) -> bool {
        self.proxy.has_had_clients().await
    }

    async fn was_changed(&self) -> bool {
        self.queue.is_declared().await
    }

    async fn take_received(&self) -> Vec<Received> {
        let received = |Delivery { properties, data, .. }| {
            let mark = properties.headers().as_ref().and_then(|headers| headers.inner().get("deltafan-replay"));
            Received {
                id: properties.message_id().as_ref().unwrap().to_string(),
                body: data,
                replay: mark.map(|value| value.as_long_string().unwrap().to_string()),
            }
        };
        self.queue.deliveries().await.into_iter().map(received).collect()
    }

    /// As a broker that is replaced by an empty one, so that the sink has to declare its queue again.
    async fn take_down(&self) {
        self.proxy.fail(NetworkFault::Cut);
        self.queue.delete().await;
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

    async fn clean_up(self) {
        self.queue.delete().await;
    }
}
