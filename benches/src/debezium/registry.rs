//! A schema registry that knows one feed's schemas.

use anyhow::Result;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use super::Feed;
use crate::server::Server;

/// Of a table's key schema and value schema.
pub(super) fn ids(table: usize) -> (u32, u32) {
    let key = 2 * table as u32 + 1;
    (key, key + 1)
}

pub fn serve(feed: &Feed) -> Result<Server> {
    let mut router = Router::new();
    for (table, topic) in feed.topics.iter().enumerate() {
        let (key_id, value_id) = ids(table);
        for (id, schema) in [(key_id, &topic.key_schema), (value_id, &topic.value_schema)] {
            router = router.route(&format!("/schemas/ids/{id}"), get(Json(json!({ "schema": schema }))));
        }
    }
    Server::start(router)
}
