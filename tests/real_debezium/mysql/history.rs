//! A seed's SQL for MariaDB and MySQL.

use fastrand::Rng;

use super::server::Flavour;

/// Few, so that a transaction often changes a row again.
const KEYS: u32 = 6;
const TRANSACTIONS_A_ROUND: usize = 12;

pub struct Table {
    pub name: &'static str,
    pub partitions: i32,
    has_key: bool,
}

pub const TABLES: [Table; 3] = [
    Table { name: "plain", partitions: 1, has_key: true },
    Table { name: "spread", partitions: 3, has_key: true },
    Table { name: "keyless", partitions: 1, has_key: false },
];

struct Column {
    kind: &'static str,
    values: &'static [&'static str],
    /// Expressions that print `@` alike on the source and on the replica.
    printed: [&'static str; 2],
}

const AS_IT_IS: [&str; 2] = ["@", "@::text"];

const COLUMNS: [Column; 14] = [
    Column { kind: "int unsigned", values: &["0", "4294967295"], printed: AS_IT_IS },
    Column { kind: "bigint unsigned", values: &["1", "18446744073709551615"], printed: AS_IT_IS },
    Column { kind: "tinyint", values: &["-128", "127"], printed: AS_IT_IS },
    Column { kind: "decimal(12,3)", values: &["-0.001", "999999999.5"], printed: AS_IT_IS },
    Column { kind: "double", values: &["0.1", "-12345.678901234"], printed: AS_IT_IS },
    // A snapshot has only six digits of it.
    Column { kind: "float", values: &["1.2345678", "-0.5"], printed: ["round(@ * 1000)", "round(@ * 1000)::text"] },
    Column { kind: "varchar(9)", values: &["''", "'é😀 '", "'a''\"b'"], printed: AS_IT_IS },
    Column { kind: "enum('new','paid')", values: &["'new'", "'paid'"], printed: AS_IT_IS },
    Column { kind: "set('x','y')", values: &["''", "'y,x'"], printed: AS_IT_IS },
    Column { kind: "varbinary(4)", values: &["x''", "x'00ff00'"], printed: ["lower(hex(@))", "encode(@, 'hex')"] },
    Column { kind: "date", values: &["'1000-01-01'", "'2024-02-29'"], printed: AS_IT_IS },
    Column {
        kind: "datetime(6)",
        values: &["'1969-12-31 23:59:59.999999'", "'9999-12-31 12:00:00'"],
        printed: ["@", "to_char(@, 'YYYY-MM-DD HH24:MI:SS.US')"],
    },
    Column {
        kind: "timestamp(3) null",
        values: &["'2024-02-29 10:00:00.5'", "'1970-01-02 00:00:00'"],
        printed: ["@", "to_char(@, 'YYYY-MM-DD HH24:MI:SS.MS')"],
    },
    Column {
        kind: "json",
        values: &[r#"'{"n": 1, "a": [2e23, 1.5e-9, "é"]}'"#, "json_object('n', 2, 't', cast('10:00:01' as time))"],
        printed: ["json_extract(@, '$.n')", "@::jsonb ->> 'n'"],
    },
];

pub struct History {
    flavour: Flavour,
    rng: Rng,
    /// How many of the [`COLUMNS`] the tables have. Each round adds one, from the first again.
    width: usize,
    pub rounds: u32,
}

impl History {
    pub fn new(flavour: Flavour, seed: u64) -> Self {
        Self { flavour, rng: Rng::with_seed(seed), width: COLUMNS.len(), rounds: 0 }
    }

    /// Creates the tables, with rows for the snapshot.
    pub fn beginning(&mut self) -> String {
        let columns: String = self.columns().map(|(name, column)| format!(", {name} {}", column.kind)).collect();
        let mut sql = "create table rounds (number int primary key);\n".to_owned();
        for table in &TABLES {
            let key = if table.has_key { "primary key" } else { "" };
            sql += &format!("create table {} (id int not null {key}, flag int not null {columns});\n", table.name);
            sql.extend((0..KEYS).map(|id| self.insert(table, id)));
        }
        sql
    }

    /// Transactions, a new column, and last a row in `rounds`.
    pub fn round(&mut self) -> String {
        let mut sql: String = (0..TRANSACTIONS_A_ROUND).map(|_| self.transaction()).collect();
        let (index, kind) = (self.width, COLUMNS[self.width % COLUMNS.len()].kind);
        sql.extend(TABLES.map(|table| format!("alter table {} add c{index} {kind};\n", table.name)));
        (self.width, self.rounds) = (self.width + 1, self.rounds + 1);
        sql.extend(TABLES.iter().map(|table| self.insert(table, KEYS + self.rounds)));
        sql + &format!("insert into rounds values ({});\n", self.rounds)
    }

    /// For each table, queries that list its rows alike on the source and on the replica.
    pub fn comparisons(&self, schema: &str) -> [(String, String); 3] {
        TABLES.map(|table| {
            let query = |side: usize| {
                let cell =
                    |(name, column): (String, &Column)| format!(", {}", column.printed[side].replace('@', &name));
                let cells: String = self.columns().map(cell).collect();
                format!("select id, flag {cells} from {schema}.{}", table.name)
            };
            (query(0), query(1))
        })
    }

    fn columns(&self) -> impl Iterator<Item = (String, &'static Column)> + use<> {
        COLUMNS.iter().cycle().take(self.width).enumerate().map(|(index, column)| (format!("c{index}"), column))
    }

    fn transaction(&mut self) -> String {
        // The events of a compressed transaction share one position, as all do from MariaDB 11.4.
        let setting = match self.flavour {
            Flavour::Mysql => format!("set binlog_transaction_compression = {};", self.rng.bool()),
            Flavour::Mariadb => format!("set gtid_domain_id = {};", self.rng.u8(..2)),
        };
        let statements: String = (0..8).map(|_| self.statement()).collect();
        format!("{setting} begin;\n{statements}commit;\n")
    }

    fn statement(&mut self) -> String {
        let (table, id, other) = (self.rng.choice(&TABLES).unwrap(), self.rng.u32(..KEYS), self.rng.u32(..KEYS));
        let name = table.name;
        let rows = if self.rng.bool() { format!("id = {id} limit 1") } else { format!("id % 2 = {}", id % 2) };
        match self.rng.u8(..10) {
            0..3 => self.insert(table, id).repeat(2),
            3..5 => format!("update {name} set flag = 1 - flag where {rows};\n").repeat(3),
            5..8 => {
                let (column_name, column) = self.columns().nth(self.rng.usize(..self.width)).unwrap();
                format!("update {name} set {column_name} = {} where {rows};\n", self.value(column))
            }
            8 => format!("update ignore {name} set id = {other} where id = {id};\n"),
            _ => format!("delete from {name} where id = {id} limit 1;\n"),
        }
    }

    fn insert(&mut self, table: &Table, id: u32) -> String {
        let values: String = self.columns().map(|(_, column)| format!(", {}", self.value(column))).collect();
        format!("insert ignore into {} values ({id}, 0 {values});\n", table.name)
    }

    fn value(&mut self, column: &Column) -> &'static str {
        if self.rng.u8(..5) == 0 { "null" } else { self.rng.choice(column.values).unwrap() }
    }
}
