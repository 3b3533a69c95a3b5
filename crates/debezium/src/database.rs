//! The kinds of source whose connectors differ in how they write values.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Postgres,
    /// Or MariaDB.
    Mysql,
    SqlServer,
    Other,
}

impl Database {
    /// From `source.connector`, or from the connector's class, which Connect also takes without its package.
    pub fn named(name: &str) -> Self {
        let class = name.strip_suffix("Connector").and_then(|class| class.rsplit('.').next());
        match class.unwrap_or(name) {
            "postgresql" | "Postgres" => Self::Postgres,
            "mysql" | "mariadb" | "MySql" | "MariaDb" => Self::Mysql,
            "sqlserver" | "SqlServer" => Self::SqlServer,
            _ => Self::Other,
        }
    }

    /// Whether its times can be finer than a microsecond.
    pub fn has_nanoseconds(self) -> bool {
        matches!(self, Self::SqlServer | Self::Other)
    }
}
