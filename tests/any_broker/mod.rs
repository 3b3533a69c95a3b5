//! Tests that also run on librdkafka's built-in broker.

mod cases;
mod fan_out;
