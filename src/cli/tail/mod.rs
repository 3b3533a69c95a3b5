//! `deltafan tail`.

mod piped;
mod readable;

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::Arc;

use deltafan_core::{Class, Encoder, Failure, List, Partition, Record};
use deltafan_debezium::{self as debezium, Decoded, Decoder};
use deltafan_engine::Subscription;
use deltafan_engine::ports::{Fetched, Prefetch};
use deltafan_kafka::{self as kafka, Cluster};
use serde_json::value::RawValue;

use self::piped::printed_record;
use self::readable::{readable, readable_event};
use super::{Error, Global, say, say_json};
use crate::config::ConfigError;
use crate::factory::Factory;
use crate::logging::{self, Printable};
use crate::schema_registry::{RegistryClient, RegistrySettings};

/// It is named to the brokers, but never joined.
const GROUP: &str = "deltafan-tail";

#[derive(clap::Args)]
pub struct Args {
    /// `-` reads a Kafka console consumer's output from standard input
    #[arg(value_parser = ["-"], value_name = "-", conflicts_with_all = ["brokers", "topics"])]
    stdin: Option<String>,
    /// Kafka's brokers, in place of a configuration file
    #[arg(
        long,
        visible_alias = "bootstrap-server",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        requires = "topics"
    )]
    brokers: Vec<String>,
    /// A topic, with * as a wildcard; may be repeated [default: the configuration's]
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// The schema registry, for Avro, Protobuf and JSON Schema
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Start at the oldest record instead of at the next one
    #[arg(long)]
    from_beginning: bool,
    /// End after printing this many changes, or after reading this many records if the topics hold no more
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<u64>,
    /// Report a record that cannot be decoded and go on, instead of ending
    #[arg(long)]
    skip_message_on_error: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let needs_config = args.stdin.is_none() && args.brokers.is_empty();
    let factory = if needs_config || global.config.is_some() { Some(global.load()?.1) } else { None };
    logging::start(logging::Settings::default());
    let mut settings = factory.as_ref().map_or_else(debezium::Settings::default, |factory| factory.decoding.clone());
    if let Some(url) = &args.schema_registry {
        let registry = RegistryClient::new(RegistrySettings::at(url));
        settings.registry =
            Some(Arc::new(registry.map_err(|failure| ConfigError::new(format!("--schema-registry: {failure}")))?));
    }
    let mut tail = Tail {
        decoder: Decoder::new(&settings),
        flattened: HashMap::new(),
        printed: 0,
        args: &args,
        json: global.json,
    };
    if args.stdin.is_some() {
        return tail.standard_input().await;
    }

    let (mut kafka, mut subscription) = match factory {
        Some(Factory { config, .. }) => (config.kafka, config.subscription),
        None => (kafka::Settings::default(), Subscription::default()),
    };
    if !args.brokers.is_empty() {
        kafka.brokers.clone_from(&args.brokers);
    }
    if !args.topics.is_empty() {
        subscription.patterns = List(args.topics.clone()).into();
    }
    tail.topics(&Cluster::new(&kafka)?, &subscription).await
}

struct Tail<'a> {
    args: &'a Args,
    json: bool,
    decoder: Decoder,
    flattened: HashMap<Partition, bool>,
    printed: u64,
}

impl Tail<'_> {
    async fn topics(&mut self, cluster: &Cluster, subscription: &Subscription) -> Result<(), Error> {
        let topics = subscription.resolve(cluster).await?;
        if let Some(missing) = subscription.unmatched(&topics, &[]).first().filter(|_| topics.0.is_empty()) {
            return Err(Error::Failed(format!("{}; check --topic", missing.message)));
        }
        let extents = cluster.extents(&topics.partitions()).await?;
        let from = extents.iter().map(|(partition, extent)| {
            (partition.clone(), if self.args.from_beginning { extent.start } else { extent.end })
        });
        let (mut reader, mut read) = (cluster.read(GROUP, &from.collect(), Prefetch::Shared)?, 0);
        tracing::info!(topics = topics.0.len(), "reading");
        while !self.has_enough() {
            // Kafka's console consumer counts tombstones too, so a count that ends it must end us.
            let enough_records = self.args.max_messages.is_some_and(|most| read >= most);
            let Ok(records) = tokio::time::timeout(std::time::Duration::from_secs(1), reader.read(1 << 20)).await
            else {
                if enough_records {
                    break;
                }
                continue;
            };
            for Fetched { record, .. } in records? {
                read += 1;
                self.show(&record, &record.origin).await?;
            }
        }
        Ok(())
    }

    async fn standard_input(&mut self) -> Result<(), Error> {
        // Nothing else runs meanwhile, so waiting for a line may block.
        let (mut lines, mut number) = (std::io::stdin().lock().split(b'\n'), 0);
        while !self.has_enough()
            && let Some(line) = lines.next().transpose()?
        {
            number += 1;
            if let Some(record) =
                printed_record(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim(), number)
            {
                self.show(&record, &format!("line {number}")).await?;
            }
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.args.max_messages.is_some_and(|most| self.printed >= most)
    }

    async fn show(&mut self, record: &Record, place: &impl std::fmt::Display) -> Result<(), Error> {
        if self.has_enough() {
            return Ok(());
        }
        let flattened = self.flattened.entry(record.origin.partition.clone()).or_default();
        let message = match self.decoder.decode(record, flattened).await {
            Ok(Decoded::Skip(_)) => return Ok(()),
            Ok(Decoded::Change(change)) => Encoder::default().encode(Arc::new(change), false),
            Err(failure) => Err(failure),
        };
        match message {
            Ok(message) => {
                self.printed += 1;
                let json: &RawValue = serde_json::from_slice(&message.body).map_err(std::io::Error::from)?;
                match message.change.table.is_outbox {
                    _ if self.json => say_json(&json),
                    true => say(readable_event(json)?),
                    false => say(readable(json)?),
                }
            }
            Err(Failure { class: Class::Rejected, message, .. }) if self.args.skip_message_on_error => {
                tracing::warn!("skipping {place}: {}", Printable(message));
                Ok(())
            }
            Err(failure) if failure.class == Class::Rejected => {
                Err(Error::Failed(format!("{place}: {failure}, or pass --skip-message-on-error")))
            }
            Err(failure) => Err(Error::Failed(format!("{place}: {failure}"))),
        }
    }
}
