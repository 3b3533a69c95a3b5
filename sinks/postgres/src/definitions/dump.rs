//! Runs `pg_dump`, and cuts its output into one entry for each object.

use std::process::{Command, Stdio};

use deltafan_core::Failure;

use super::sql::{Sql, Token, qualified};
use crate::names::{Ident, TableName, join};
use crate::verify::Server;

/// The code of every failure of `pg_dump`.
const PG_DUMP: &str = "pg_dump";

const FLAGS: [&str; 12] = [
    "--schema-only",
    // For the comments that give each object's catalog and id.
    "--verbose",
    "--quote-all-identifiers",
    "--encoding=UTF8",
    "--exclude-schema=deltafan",
    "--lock-wait-timeout=30s",
    "--no-password",
    "--no-owner",
    "--no-privileges",
    "--no-publications",
    "--no-subscriptions",
    "--no-tablespaces",
];

/// A row of one of the system's catalogs: the catalog's OID, and its own.
pub type ObjectId = (i64, i64);

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its number in the dump.
    pub number: i64,
    /// The numbers of the entries that it is about, as a comment is.
    pub dependencies: Vec<i64>,
    /// `None` if it only says something of other objects.
    pub object: Option<ObjectId>,
    /// As `pg_dump` calls it, such as `FK CONSTRAINT`.
    pub kind: String,
    pub statements: Vec<Sql>,
}

impl Entry {
    pub fn sql(&self) -> &Sql {
        const NONE: &Sql = &Sql(Vec::new());
        self.statements.first().unwrap_or(NONE)
    }

    /// The first name that has a schema: its own, or its table's.
    pub fn relation(&self) -> Option<TableName> {
        self.sql().names().find_map(qualified)
    }

    /// The next such name: the partition that is attached, or the table that owns a sequence.
    pub fn second_relation(&self) -> Option<TableName> {
        self.sql().names().filter_map(qualified).nth(1)
    }

    /// The first name that has none, as of a constraint or an index.
    pub fn own_name(&self) -> Option<&Ident> {
        self.sql().names().find_map(|parts| if let [name] = parts { Some(name) } else { None })
    }

    /// The start of its statement, which says what object it makes but not how.
    pub fn identity(&self) -> (String, Sql) {
        let sql = self.sql();
        let names = match self.kind.as_str() {
            "SEQUENCE" if sql.find(&["ALTER"]) == Some(0) => 2,
            "TABLE" | "TYPE" | "DOMAIN" | "SEQUENCE" | "SEQUENCE OWNED BY" | "EXTENSION" | "COLLATION" => 1,
            "INDEX" | "CONSTRAINT" | "FK CONSTRAINT" | "CHECK CONSTRAINT" | "DEFAULT" | "TABLE ATTACH" => 2,
            "FUNCTION" => return (self.kind.clone(), sql.cut_at(&["RETURNS"]).0),
            "COMMENT" => return (self.kind.clone(), sql.cut_at(&["IS"]).0),
            _ => return (self.kind.clone(), sql.clone()),
        };
        let names = sql.0.iter().filter(|token| token.parts().is_some()).take(names);
        (self.kind.clone(), Sql(names.cloned().collect()))
    }

    /// Its first statement without spaces, whether or not the stored rows have been checked against it.
    pub fn essence(&self) -> Vec<Token> {
        let mut tokens = Vec::new();
        for token in self.sql().cut_at(&["NOT", "VALID"]).0.0.into_iter().filter(|token| !token.is_space()) {
            match &tokens[..] {
                // A server that is given `SELECT 'a'::text` writes it back as `SELECT 'a'::text AS text`.
                [.., name, word] if Token::is(word, "AS") && *name == token => drop(tokens.pop()),
                _ => tokens.push(token),
            }
        }
        tokens
    }

    /// For indexes and constraints, whose names are free.
    pub fn differs_only_in_name(&self, other: &Self) -> bool {
        let without_name = |entry: &Self| {
            let mut tokens = entry.essence();
            tokens.iter().position(|token| matches!(token.parts(), Some([_]))).map(|name| tokens.remove(name));
            tokens
        };
        let is_named_freely = self.kind == "INDEX" || self.kind.ends_with("CONSTRAINT");
        is_named_freely
            && self.kind == other.kind
            && self.relation() == other.relation()
            && without_name(self) == without_name(other)
    }

    /// Whether it is a check that the source's older rows need not pass.
    pub fn is_unvalidated_check(&self) -> bool {
        self.kind != "FK CONSTRAINT"
            && self.kind.ends_with("CONSTRAINT")
            && self.sql().find(&["NOT", "VALID"]).is_some()
    }

    /// What people call it.
    pub fn label(&self) -> String {
        let kind = match self.kind.as_str() {
            "FK CONSTRAINT" => "foreign key".into(),
            kind => kind.to_lowercase(),
        };
        let is_of_a_table = ["INDEX", "DEFAULT", "TRIGGER", "POLICY", "RULE"].contains(&&*self.kind)
            || self.kind.ends_with("CONSTRAINT");
        if let ("TABLE ATTACH", Some(table), Some(partition)) = (&*self.kind, self.relation(), self.second_relation()) {
            return format!("partition {} of {}", partition.plain(), table.plain());
        }
        match (self.own_name(), self.relation()) {
            (Some(name), Some(table)) if is_of_a_table => format!("{kind} {} of {}", name.as_str(), table.plain()),
            (_, Some(relation)) => format!("{kind} {}", relation.plain()),
            (name, None) => format!("{kind} {}", name.map_or("", Ident::as_str)),
        }
    }
}

/// All that the role may read of a database's definitions, in an order in which they can be made.
pub async fn read(server: Server<'_>) -> Result<Vec<Entry>, Failure> {
    // It would fail on any table that it may not lock.
    let unreadable = sqlx::query(
        "SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE relkind IN ('r', 'p') AND NOT starts_with(nspname, 'pg_')
           AND NOT (has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT'))",
    );
    let unreadable: Vec<(String,)> = server.fetch(unreadable).await?;
    let mut command = Command::new(PG_DUMP);
    command.args(FLAGS).args(unreadable.iter().map(|(name,)| format!("--exclude-table={name}"))).stdin(Stdio::null());
    server.database.hosts.configure(&mut command);

    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.map_err(|error| {
        Failure::blocked(PG_DUMP, format!("cannot run pg_dump: {error}"))
            .with_fix("install PostgreSQL's client programs, at least as new as both servers, and put them on the PATH")
    })?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        let errors = log.lines().skip_while(|line| !line.contains("error:")).take(3);
        let message = format!("pg_dump could not read {}: {}", server.name, Vec::from_iter(errors).join(" "));
        return Err(Failure::blocked(PG_DUMP, message).with_fix(
            "use a pg_dump at least as new as both servers; before version 16, it needs the server's CA in sslrootcert",
        ));
    }
    Ok(entries(&String::from_utf8_lossy(&output.stdout)))
}

fn entries(dump: &str) -> Vec<Entry> {
    let mut entries: Vec<(Entry, Sql)> = Vec::new();
    for token in Sql::parse(dump).0 {
        match (&token, entries.last_mut()) {
            (Token::Comment(line), _) if line.starts_with("-- TOC entry ") => {
                let [number, catalog, id] = numbers(line).try_into().unwrap_or_default();
                let object = (catalog > 0).then_some((catalog, id));
                entries.push((Entry { number, object, ..Entry::default() }, Sql::default()));
            }
            (Token::Comment(line), Some((entry, _))) if line.starts_with("-- Dependencies:") => {
                entry.dependencies = numbers(line)
            }
            (Token::Comment(line), Some((entry, _))) => {
                let kind = line.rsplit_once("; Type: ").and_then(|(_, rest)| rest.split(';').next());
                entry.kind.extend(kind);
            }
            (_, Some((_, sql))) => sql.0.push(token),
            (_, None) => {}
        }
    }
    let with_statements = |(entry, sql): (Entry, Sql)| {
        let mut statements = sql.split(";");
        statements.retain(|statement| statement.find(&["SET"]) != Some(0));
        // A function's body may have statements of its own.
        if entry.kind == "FUNCTION" && statements.len() > 1 {
            statements = vec![Sql::parse(&join(&statements, ";\n"))];
        }
        Entry { statements, ..entry }
    };
    entries.into_iter().map(with_statements).filter(|entry| !entry.statements.is_empty()).collect()
}

fn numbers(line: &str) -> Vec<i64> {
    line.split([' ', ')']).filter_map(|word| word.parse().ok()).collect()
}
