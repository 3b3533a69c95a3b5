//! The machine and the versions that a run's figures belong to.

use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection};
use tokio::process::Command;

use crate::scenario::Size;
use crate::stack::{Stack, output, variable};
use crate::usage::{entry, kibibytes};

#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub size: Size,
    pub cores: usize,
    processor: String,
    memory_gib: f64,
    versions: Vec<String>,
}

impl Setting {
    pub async fn observe(stack: &Stack, size: Size) -> Result<Self> {
        let mut server = PgConnection::connect(stack.postgres.as_str()).await?;
        let postgres: String = sqlx::query_scalar("SHOW server_version").fetch_one(&mut server).await?;
        let rabbitmq = output(Command::new("rabbitmqctl").arg("version")).await?;
        let java = output(Command::new("java").arg("--version")).await?;
        let versions = [
            output(Command::new(stack.deltafan()).arg("--version")).await?,
            format!("Debezium's JDBC sink {}", variable("PEER_VERSION")?),
            format!("Debezium {}", variable("DEBEZIUM_VERSION")?),
            format!("Kafka {}", variable("KAFKA_VERSION")?),
            format!("PostgreSQL {}", postgres.split(' ').next().unwrap_or_default()),
            format!("RabbitMQ {rabbitmq}"),
            java.split_whitespace().take(2).collect::<Vec<_>>().join(" "),
            format!("Linux {}", fs::read_to_string("/proc/sys/kernel/osrelease")?),
        ];
        let memory = kibibytes(&fs::read_to_string("/proc/meminfo")?, "MemTotal").context("/proc gives no memory")?;
        let processors = fs::read_to_string("/proc/cpuinfo")?;
        Ok(Self {
            size,
            cores: std::thread::available_parallelism()?.get(),
            processor: entry(&processors, "model name").unwrap_or(std::env::consts::ARCH).to_owned(),
            memory_gib: (memory / 1024.0 / 1024.0).round(),
            versions: versions.iter().map(|version| version.trim().to_owned()).collect(),
        })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cores, processor, memory_gib, versions, .. } = self;
        writeln!(formatter, "{cores} cores ({processor}) and {memory_gib} GiB, shared by every service.")?;
        writeln!(formatter, "{}.", versions.join(", "))
    }
}
