//! The RabbitMQ sink of deltafan.
