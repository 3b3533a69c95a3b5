//! Writes that wait to be sent together, since nobody reads their results.
//!
//! A statement with parameters takes two round trips. Writes whose order does not matter can share one, as its `WITH`
//! queries, so a batch takes as few for fifty tables as for one.

use std::collections::HashMap;

use deltafan_core::Failure;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe};

use super::Query;
use crate::names::{TableName, join};

/// A statement takes no further write once it has so many. The protocol allows 65,535, and a table 1,600 columns.
const MAX_PARAMETERS: usize = 1_000;

/// Where a write goes, with respect to the last one of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    After,
    /// Neither depends on the other.
    Any,
}

#[derive(Default)]
pub struct DeferredWrites {
    statements: Vec<SharedStatement>,
    /// For each table, which of those has its last write.
    last: HashMap<TableName, usize>,
}

#[derive(Default)]
struct SharedStatement {
    writes: Vec<String>,
    arguments: PgArguments,
}

impl DeferredWrites {
    /// `write` adds its arguments to those of its statement, and returns its SQL.
    pub fn add(
        &mut self,
        table: &TableName,
        order: Order,
        write: impl FnOnce(&mut PgArguments) -> Result<String, Failure>,
    ) -> Result<(), Failure> {
        let earliest = self.last.get(table).map_or(0, |last| last + usize::from(order == Order::After));
        let has_room = |place: &usize| self.statements[*place].arguments.len() < MAX_PARAMETERS;
        let place = (earliest..self.statements.len()).find(has_room).unwrap_or(self.statements.len());
        if place == self.statements.len() {
            self.statements.push(SharedStatement::default());
        }
        let SharedStatement { writes, arguments } = &mut self.statements[place];
        writes.push(write(arguments)?);
        self.last.insert(table.clone(), place);
        Ok(())
    }

    /// In the order in which they have to run.
    pub fn into_queries(self) -> impl Iterator<Item = Query<'static>> {
        self.statements.into_iter().filter_map(|SharedStatement { mut writes, arguments }| {
            let last = writes.pop()?;
            let others = join(writes.iter().enumerate().map(|(index, write)| format!("w{index} AS ({write})")), ", ");
            let sql = if writes.is_empty() { last } else { format!("WITH {others} {last}") };
            Some(sqlx::query_with(AssertSqlSafe(sql), arguments))
        })
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Execute;

    use super::*;

    #[test]
    fn writes_share_statements_as_far_as_their_order_and_parameters_allow() {
        use Order::{After, Any};
        let mut deferred = DeferredWrites::default();
        for (sql, order, parameters) in
            [("a1", After, 1), ("a2", After, 1), ("a3", Any, 1), ("b1", After, 999), ("c1", After, 1), ("c2", After, 1)]
        {
            let write = |arguments: &mut PgArguments| {
                (0..parameters).for_each(|_| arguments.add(0).unwrap());
                Ok(sql.to_owned())
            };
            deferred.add(&TableName::existing("public".into(), sql[..1].into()), order, write).unwrap();
        }
        let sent: Vec<_> = deferred.into_queries().map(|query| query.sql().as_str().to_owned()).collect();
        assert_eq!(sent, ["WITH w0 AS (a1) b1", "WITH w0 AS (a2), w1 AS (a3) c1", "c2"]);
    }
}
