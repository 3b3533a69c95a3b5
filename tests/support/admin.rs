//! A running pipeline with its admin listener.

use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use super::eventually;
use super::pipeline::{Pipeline, Process};

pub const TOKEN: &str = "admin-token-of-the-tests-5be1";

pub struct AdminProcess {
    pub process: Process,
    /// It ends in a slash.
    pub url: String,
    client: Client,
}

impl AdminProcess {
    /// Listens on a free port, with [`TOKEN`].
    pub async fn start(pipeline: &Pipeline) -> Self {
        Self::start_with_token(pipeline, TOKEN).await
    }

    /// An empty token is none.
    pub async fn start_with_token(pipeline: &Pipeline, token: &str) -> Self {
        const ANNOUNCEMENT: &str = "admin listener: ";
        let variables = [("DELTAFAN_ADMIN__LISTEN", "127.0.0.1:0"), ("DELTAFAN_ADMIN__TOKEN", token)];
        let process = pipeline.spawn_with(&["run"], &variables);
        let url = || Some(process.log().split_once(ANNOUNCEMENT)?.1.split_once('\n')?.0.to_owned());
        eventually("the listener is announced", async || url().is_some()).await;
        Self { url: url().unwrap(), process, client: Client::builder().no_proxy().build().unwrap() }
    }

    /// Without the token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn text(&self, path: &str) -> String {
        self.request(Method::GET, path).send().await.unwrap().text().await.unwrap()
    }

    /// With the token.
    pub async fn get(&self, path: &str) -> (u16, Value) {
        answer(self.request(Method::GET, path).bearer_auth(TOKEN)).await
    }

    /// With the token.
    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        answer(self.request(Method::POST, path).bearer_auth(TOKEN).json(&body)).await
    }

    /// Waits until a sink's entry in `/api/status` meets a condition, and returns it.
    pub async fn wait_for(&self, sink: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut latest = Value::Null;
        eventually(&format!("the status of {sink} is as expected"), async || {
            let (_, status) = self.get("api/status").await;
            latest = status["sinks"].as_array().unwrap().iter().find(|it| it["name"] == sink).unwrap().clone();
            holds(&latest)
        })
        .await;
        latest
    }

    pub async fn wait_for_state(&self, sink: &str, state: &str) -> Value {
        self.wait_for(sink, |sink| sink["state"] == state).await
    }
}

/// The status and the JSON body.
pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}
