//! A database of a test's own on the stack's pair of MariaDB or MySQL servers.

use std::process::Command;

use reqwest::Url;

use crate::support::database::Rows;
use crate::support::{eventually, service};

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Mariadb,
    Mysql,
}

impl Flavour {
    /// Also the name of its client.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mariadb => "mariadb",
            Self::Mysql => "mysql",
        }
    }

    /// The address in the variable that ends in `suffix`.
    pub fn url(self, suffix: &str) -> Url {
        service(&format!("{}_{suffix}", self.name().to_uppercase())).parse().unwrap()
    }
}

pub struct SourceServers {
    pub flavour: Flavour,
    pub name: String,
    /// The server that takes the writes.
    pub primary: Url,
    standby: Url,
}

impl SourceServers {
    pub fn new(flavour: Flavour, name: &str) -> Self {
        let source =
            Self { flavour, name: name.into(), primary: flavour.url("URL"), standby: flavour.url("STANDBY_URL") };
        // A new file on the first server alone leaves the second with lower numbers.
        source.on(&source.primary, &format!("flush local binary logs; create database {name}")).unwrap();
        source
    }

    pub fn sql(&self, sql: &str) -> Rows {
        self.on(&self.primary, &format!("use {}; {sql}", self.name)).unwrap_or_else(|error| panic!("{error}"))
    }

    pub async fn switch_over(&mut self) {
        let variable = if self.flavour == Flavour::Mysql { "gtid_executed" } else { "gtid_binlog_pos" };
        let position = |server| self.on(server, &format!("select @@global.{variable}")).unwrap();
        eventually("the standby has caught up", async || position(&self.standby) == position(&self.primary)).await;
        std::mem::swap(&mut self.primary, &mut self.standby);
    }

    fn on(&self, server: &Url, sql: &str) -> Result<Rows, String> {
        let output = Command::new(self.flavour.name())
            .args(["--host", server.host_str().unwrap(), "--port", &server.port().unwrap().to_string()])
            .args(["--user", server.username(), "--default-character-set=utf8mb4", "--batch", "--raw"])
            .args(["--skip-column-names", "--execute", sql])
            .env("MYSQL_PWD", server.password().unwrap())
            .output()
            .unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let row = |line: &str| line.split('\t').map(|cell| (cell != "NULL").then(|| cell.into())).collect();
        Ok(String::from_utf8(output.stdout).unwrap().lines().map(row).collect())
    }
}

impl Drop for SourceServers {
    fn drop(&mut self) {
        drop(self.on(&self.primary, &format!("drop database {}", self.name)));
    }
}
