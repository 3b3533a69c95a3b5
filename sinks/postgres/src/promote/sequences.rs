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

impl Comparison<'_> {
    /// Adds the sequences of a table's columns. Returns the columns that have one only at the source.
    pub(super) async fn plan_sequences(
        &self,
        (source, target): (&TableName, &TableName),
        next_values: &mut NextValues,
    ) -> Result<Vec<String>, Failure> {
        let of_table = |table: &TableName| sqlx::query(include_str!("sequences.sql")).bind(table.to_string());
        let theirs: Vec<(String, String)> = self.source().fetch(of_table(source)).await?;
        let (own, mut without): (Vec<(String, String)>, _) = (self.target().fetch(of_table(target)).await?, Vec::new());
        for (column, theirs) in theirs {
            let name = Ident::for_source(&column, &self.replica.config)?;
            let matches = Vec::from_iter(own.iter().filter(|(own, _)| own == name.as_str()));
            without.extend(matches.is_empty().then_some(column));
            for (_, own) in matches {
                self.follow((&theirs, own), next_values).await?;
            }
        }
        Ok(without)
    }

    /// Adds those that belong to no column, as a domain's or a function's. Returns those that the replica lacks.
    pub(super) async fn plan_unowned_sequences(&self, next_values: &mut NextValues) -> Result<Vec<String>, Failure> {
        let unowned = "SELECT format('%I.%I', nspname, relname), nspname::text, relname::text
            FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE relkind = 'S' AND relpersistence <> 't' AND NOT EXISTS (
                SELECT FROM pg_depend WHERE (classid, objid) = (pg_class.tableoid, pg_class.oid) AND deptype <> 'n')";
        let own: Vec<(String, String, String)> = self.target().fetch(sqlx::query(unowned)).await?;
        let mut lacking = Vec::new();
        for (theirs, schema, name) in self.source().fetch::<(String, String, String)>(sqlx::query(unowned)).await? {
            let [schema, name] = [schema, name].map(|name| Ident::for_source(&name, &self.replica.config));
            let (schema, name) = (schema?, name?);
            match own.iter().find(|(_, own_schema, own)| (&**own_schema, &**own) == (schema.as_str(), name.as_str())) {
                Some((own, ..)) => self.follow((&theirs, own), next_values).await?,
                None => lacking.push(theirs),
            }
        }
        Ok(lacking)
    }

    /// Has one of the replica's sequences go on after one of the source's.
    async fn follow(&self, (theirs, own): (&str, &str), next_values: &mut NextValues) -> Result<(), Failure> {
        let (theirs, stored) = (read(self.source(), theirs).await?, read(self.target(), own).await?);
        let next = next_values.entry(own.into()).or_insert(stored);
        *next = next.further(NextValue { increment: next.increment, ..theirs });
        Ok(())
    }
}

/// `name` is SQL.
async fn read(server: Server<'_>, name: &str) -> Result<NextValue, Failure> {
    let sql =
        format!("SELECT last_value, is_called, seqincrement FROM {name}, pg_sequence WHERE seqrelid = $1::regclass");
    let state = server.fetch_one(sqlx::query(AssertSqlSafe(sql)).bind(name)).await;
    let (last, is_called, increment) = state.map_err(|failure| match failure.code {
        code::PRIVILEGE => failure.with_fix(format!("run there: GRANT SELECT ON SEQUENCE {name} TO <role>;")),
        _ => failure,
    })?;
    Ok(NextValue { last, is_called, increment })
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
