//! Tests that also run on librdkafka's built-in broker.

mod fan_out;
mod recordings;
