//! A seed's SQL: tables of random columns, and random changes of their rows and of themselves.

use fastrand::Rng;

use super::values::{Types, widened};

/// Few, so that rows are often changed again, and keys used again.
const KEYS: u32 = 16;
/// The key of the last row that each table gets. A replica that merely passes through the right rows lacks it.
const LAST_KEY: u32 = 1_000;

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Single,
    Composite,
    None,
}

pub struct Table {
    pub name: &'static str,
    pub partitions: i32,
    key: Key,
    logs_whole_rows: bool,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    kind: &'static str,
    required: bool,
}

impl Table {
    /// Lists the rows in the columns that the source still has, with a digest for each long value.
    pub fn comparison(&self) -> String {
        let cell = |Column { name, kind, .. }: &Column| {
            // A created column may have a wider type than the source's, as `numeric` for `money`.
            let text = format!("{name}::text::{kind}::text");
            format!(", case when length({text}) > 200 then md5({text}) else {text} end")
        };
        let cells: String = self.columns.iter().map(cell).collect();
        format!("select row(id, region {cells})::text collate \"C\" as line from {} order by line", self.name)
    }
}

pub struct History {
    tables: Vec<Table>,
    generator: Generator,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut generator = Generator { rng: Rng::with_seed(seed), types: Types::new(), columns_made: 0 };
        // Without a key, changes have an order only within one partition.
        let shapes = [
            ("plain", Key::Single, 1, false),
            ("spread", Key::Single, 3, false),
            ("composite", Key::Composite, 3, generator.rng.bool()),
            ("keyless", Key::None, 1, true),
        ];
        let tables = shapes.map(|(name, key, partitions, logs_whole_rows)| {
            let columns = (0..generator.rng.usize(2..10)).map(|_| generator.column()).collect();
            Table { name, partitions, key, logs_whole_rows, columns }
        });
        Self { tables: tables.into(), generator }
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// Creates the tables, with rows for the snapshot.
    pub fn beginning(&mut self) -> String {
        let mut sql = String::new();
        for table in &self.tables {
            let column = |Column { name, kind, required }: &Column| {
                format!(", {name} {kind} {}", if *required { "not null" } else { "" })
            };
            let (name, columns) = (table.name, table.columns.iter().map(column).collect::<String>());
            let key = match table.key {
                Key::Single => ", primary key (id)",
                Key::Composite => ", primary key (region, id)",
                Key::None => "",
            };
            sql += &format!("create table {name} (id int not null, region text not null {columns} {key});\n");
            if table.logs_whole_rows {
                sql += &format!("alter table {name} replica identity full;\n");
            }
            sql.extend((0..KEYS).step_by(2).map(|id| self.generator.insert(table, id)));
        }
        sql
    }

    pub fn transaction(&mut self) -> String {
        let statement = |_| {
            let index = self.generator.rng.usize(..self.tables.len());
            let table = &mut self.tables[index];
            if self.generator.rng.u8(..10) == 0 { self.generator.alter(table) } else { self.generator.change(table) }
        };
        (0..10).map(statement).collect()
    }

    pub fn ending(&mut self) -> String {
        self.tables.iter().map(|table| self.generator.insert(table, LAST_KEY)).collect()
    }
}

struct Generator {
    rng: Rng,
    types: Types,
    columns_made: usize,
}

impl Generator {
    /// No name is used twice, since the replica keeps the values of a dropped column.
    fn column(&mut self) -> Column {
        self.columns_made += 1;
        let kind = self.types.choose(&mut self.rng);
        Column { name: format!("c{}", self.columns_made), kind, required: self.rng.u8(..4) == 0 }
    }

    fn value(&mut self, column: &Column) -> String {
        if !column.required && self.rng.u8(..5) == 0 {
            "null".into()
        } else {
            self.types.value(column.kind, &mut self.rng)
        }
    }

    fn insert(&mut self, table: &Table, id: u32) -> String {
        let values: String = table.columns.iter().map(|column| format!(", {}", self.value(column))).collect();
        let region = self.rng.choice(["north", "south"]).unwrap();
        format!("insert into {} values ({id}, '{region}' {values}) on conflict do nothing;\n", table.name)
    }

    fn change(&mut self, table: &Table) -> String {
        let (name, id, other) = (table.name, self.rng.u32(..KEYS), self.rng.u32(..KEYS));
        let rows = match self.rng.u8(..4) {
            0 => format!("id % 4 = {}", id % 4),
            // One of several rows that may be equal.
            1 => format!("ctid = (select min(ctid) from {name} where id = {id})"),
            _ => format!("id = {id}"),
        };
        match self.rng.u8(..100) {
            0..30 => self.insert(table, id),
            30..40 if table.key == Key::None => {
                format!("insert into {name} select * from {name} where id = {id} limit 2;\n")
            }
            30..70 => {
                let column = self.rng.choice(&table.columns).unwrap();
                format!("update {name} set {} = {} where {rows};\n", column.name, self.value(column))
            }
            70..88 => {
                format!(
                    "update {name} set id = {other} where id = {id} and not exists (select from {name} where id = {other});\n"
                )
            }
            99 if table.partitions == 1 => format!("truncate {name};\n"),
            _ => format!("delete from {name} where {rows};\n"),
        }
    }

    fn alter(&mut self, table: &mut Table) -> String {
        let (alter, index) = (format!("alter table {}", table.name), self.rng.usize(..table.columns.len()));
        match (self.rng.u8(..6), widened(table.columns[index].kind)) {
            (0..4, Some(wider)) => {
                table.columns[index].kind = wider;
                format!("{alter} alter {} type {wider};\n", table.columns[index].name)
            }
            (0, _) if table.columns.len() > 1 => format!("{alter} drop {};\n", table.columns.remove(index).name),
            (1, _) => {
                table.columns[index].required = false;
                format!("{alter} alter {} drop not null;\n", table.columns[index].name)
            }
            _ => {
                let column = Column { required: false, ..self.column() };
                let sql = format!("{alter} add {} {};\n", column.name, column.kind);
                table.columns.push(column);
                sql
            }
        }
    }
}
