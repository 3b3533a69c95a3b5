//! Moves the replica's sequences past the source's. Debezium sends nothing of them.

use std::collections::BTreeMap;

use deltafan_core::Failure;
use sqlx::AssertSqlSafe;

use crate::code;
use crate::connection::Transaction;
use crate::names::{Ident, TableName};
use crate::verify::{Comparison, Server};

/// The value that each of the replica's sequences is to give next, by its name as SQL.
pub type NextValues = BTreeMap<String, NextValue>;

/// A sequence's state, as `setval` takes it.
#[derive(Clone, Copy, Debug)]
pub struct NextValue {
    last: i64,
    is_called: bool,
    increment: i64,
}

impl NextValue {
    pub fn value(self) -> i128 {
        i128::from(self.last) + if self.is_called { self.increment.into() } else { 0 }
    }

    fn further(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |it| it.value() * i128::from(self.increment.signum()))
    }
}

struct ColumnSequence {
    column: String,
    name: String,
    next: NextValue,
}

impl Comparison<'_> {
    /// Adds the sequences of a table's columns. Returns the columns that have one only at the source.
    pub(super) async fn plan_sequences(
        &self,
        (source, target): (&TableName, &TableName),
        next_values: &mut NextValues,
    ) -> Result<Vec<String>, Failure> {
        let (own, mut without) = (of_table(self.target(), target).await?, Vec::new());
        for theirs in of_table(self.source(), source).await? {
            let column = Ident::for_source(&theirs.column, &self.replica.config)?;
            let mut matches = own.iter().filter(|own| own.column == column.as_str()).peekable();
            without.extend(matches.peek().is_none().then(|| theirs.column.clone()));
            for own in matches {
                let next = next_values.entry(own.name.clone()).or_insert(own.next);
                *next = next.further(NextValue { increment: next.increment, ..theirs.next });
            }
        }
        Ok(without)
    }
}

async fn of_table(server: Server<'_>, table: &TableName) -> Result<Vec<ColumnSequence>, Failure> {
    let listed = sqlx::query(include_str!("sequences.sql")).bind(table.to_string());
    let mut sequences = Vec::new();
    for (column, name, increment, is_readable) in server.fetch::<(String, String, i64, bool)>(listed).await? {
        if !is_readable {
            return Err(Failure::blocked(
                code::PRIVILEGE,
                format!("{}: the role may not read the sequence {name}", server.name),
            )
            .with_fix(format!("run there: GRANT SELECT ON SEQUENCE {name} TO <role>;")));
        }
        let state = sqlx::query(AssertSqlSafe(format!("SELECT last_value, is_called FROM {name}")));
        let (last, is_called) = server.fetch_one(state).await?;
        sequences.push(ColumnSequence { column, name, next: NextValue { last, is_called, increment } });
    }
    Ok(sequences)
}

pub async fn set(tx: &mut Transaction<'_>, next_values: &NextValues) -> Result<(), Failure> {
    for (name, NextValue { last, is_called, .. }) in next_values {
        let query = sqlx::query("SELECT setval($1::regclass, $2, $3)").bind(name).bind(last).bind(is_called);
        tx.execute(query)
            .await
            .map_err(|failure| super::refusal(&format!("the sequence {name} cannot be set"), failure))?;
    }
    Ok(())
}
