//! Statements that can share a round trip.
//!
//! One with parameters takes two round trips of its own, as no prepared statement outlives a pooler's transaction.
//! These have their values written in as constants instead. The server may log their text, so they are for names and
//! positions, and never for the values of rows.

use std::marker::PhantomData;

use sqlx::FromRow;
use sqlx::postgres::PgRow;

use crate::names::join;

/// The rows of each statement of a script.
pub type Results = std::vec::IntoIter<Vec<PgRow>>;

/// A statement whose rows are `T`.
pub struct Statement<T> {
    sql: String,
    row: PhantomData<fn() -> T>,
}

impl<T> Statement<T> {
    /// Puts the constants in the places of `$1`, `$2` and so on.
    pub fn new(template: &str, constants: &[&dyn Constant]) -> Self {
        let mut pieces = template.split('$');
        let mut sql = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (number, rest) = piece.split_at(piece.bytes().take_while(u8::is_ascii_digit).count());
            match number.parse().ok().and_then(|number: usize| constants.get(number.checked_sub(1)?)) {
                Some(constant) => sql.extend([&constant.sql(), rest]),
                None => sql.extend(["$", piece]),
            }
        }
        Self { sql, row: PhantomData }
    }
}

/// One statement, or several that run in order. Each sees what those before it have done.
pub trait Statements {
    type Rows;

    fn write(&self, script: &mut String);

    fn script(&self) -> String {
        let mut script = String::new();
        self.write(&mut script);
        script
    }

    /// Takes the rows of each of its statements.
    fn read(&self, results: &mut Results) -> sqlx::Result<Self::Rows>;
}

impl<T: for<'r> FromRow<'r, PgRow>> Statements for Statement<T> {
    type Rows = Vec<T>;

    fn write(&self, script: &mut String) {
        script.extend([&self.sql, "\n;"]);
    }

    fn read(&self, results: &mut Results) -> sqlx::Result<Vec<T>> {
        results.next().ok_or(sqlx::Error::RowNotFound)?.iter().map(T::from_row).collect()
    }
}

impl<A: Statements, B: Statements> Statements for (A, B) {
    type Rows = (A::Rows, B::Rows);

    fn write(&self, script: &mut String) {
        self.0.write(script);
        self.1.write(script);
    }

    fn read(&self, results: &mut Results) -> sqlx::Result<Self::Rows> {
        Ok((self.0.read(results)?, self.1.read(results)?))
    }
}

impl<S: Statements> Statements for Vec<S> {
    type Rows = Vec<S::Rows>;

    fn write(&self, script: &mut String) {
        self.iter().for_each(|statements| statements.write(script));
    }

    fn read(&self, results: &mut Results) -> sqlx::Result<Self::Rows> {
        self.iter().map(|statements| statements.read(results)).collect()
    }
}

/// A value that can be written into a statement, with its type.
pub trait Constant {
    fn sql(&self) -> String;
}

/// One that can also be NULL, or an item of an array.
trait Scalar {
    const TYPE: &'static str;

    fn literal(&self) -> String;
}

impl Scalar for &str {
    const TYPE: &'static str = "text";

    /// A NUL would end the whole script. Escaped, it is refused as a value.
    fn literal(&self) -> String {
        format!("E'{}'", self.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000"))
    }
}

impl Scalar for i64 {
    const TYPE: &'static str = "int8";

    fn literal(&self) -> String {
        format!("'{self}'")
    }
}

impl Scalar for bool {
    const TYPE: &'static str = "bool";

    fn literal(&self) -> String {
        self.to_string()
    }
}

impl<T: Scalar> Constant for T {
    fn sql(&self) -> String {
        format!("{}::{}", self.literal(), T::TYPE)
    }
}

impl<T: Scalar> Constant for Option<T> {
    fn sql(&self) -> String {
        self.as_ref().map_or_else(|| format!("NULL::{}", T::TYPE), T::sql)
    }
}

impl<T: Scalar> Constant for Vec<T> {
    fn sql(&self) -> String {
        format!("ARRAY[{}]::{}[]", join(self.iter().map(T::literal), ","), T::TYPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_stays_one_whatever_it_holds() {
        let statement = Statement::<()>::new("SELECT $2, $1, $3, $4", &[&"$2'\\\0", &vec![-1, 2], &None::<bool>]);
        assert_eq!(statement.sql, r"SELECT ARRAY['-1','2']::int8[], E'$2''\\\000'::text, NULL::bool, $4");
    }
}
