use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use url::Url;

/// A database, and an ordinary role of the same name. Both go when it is dropped.
pub struct Database {
    pub name: String,
    /// Logs in as the superuser.
    pub url: Url,
}

fn server_url() -> Url {
    std::env::var("POSTGRES_URL").expect("run `eval \"$(scripts/stack env)\"` first").parse().unwrap()
}

async fn connect(url: &Url) -> PgConnection {
    PgConnection::connect(url.as_str()).await.unwrap()
}

async fn run_each(url: &Url, statements: &[String]) {
    let mut connection = connect(url).await;
    for sql in statements {
        sqlx::raw_sql(AssertSqlSafe(sql.as_str())).execute(&mut connection).await.expect(sql);
    }
}

impl Database {
    pub const PASSWORD: &str = "ordinary";

    pub async fn new(setup: &str) -> Self {
        let name = format!("deltafan_test_{:016x}", fastrand::u64(..));
        let role = format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", Self::PASSWORD);
        run_each(&server_url(), &[format!("CREATE DATABASE {name}"), role]).await;
        let mut url = server_url();
        url.set_path(&name);
        let database = Self { name, url };
        database.run(setup).await;
        database
    }

    /// Logs in as the ordinary role.
    pub fn role_url(&self) -> Url {
        let mut url = self.url.clone();
        url.set_username(&self.name).unwrap();
        url.set_password(Some(Self::PASSWORD)).unwrap();
        url
    }

    /// Runs SQL in which `<name>` stands for the name of the database and its role.
    pub async fn run(&self, sql: &str) {
        self.session(sql).await;
    }

    /// Runs SQL, and keeps its session and any transaction open.
    pub async fn session(&self, sql: &str) -> PgConnection {
        let mut connection = connect(&self.url).await;
        sqlx::raw_sql(AssertSqlSafe(sql.replace("<name>", &self.name))).execute(&mut connection).await.expect(sql);
        connection
    }

    /// Each row of a query as its cells joined by `|`, with `-` for NULL.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connect(&self.url).await).await.expect(sql);
        let line = |row: &sqlx::postgres::PgRow| {
            let cell = |index| row.try_get_unchecked::<Option<&str>, _>(index).unwrap().unwrap_or("-");
            (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
        };
        rows.iter().map(line).collect()
    }

    pub async fn is_before_15(&self) -> bool {
        self.rows("SELECT current_setting('server_version_num')::int < 150000").await == ["t"]
    }

    /// Every row of a table, ordered by its first column.
    pub async fn table(&self, name: &str) -> Vec<String> {
        self.rows(&format!("SELECT * FROM {name} ORDER BY 1")).await
    }

    /// The names of the tables in `public`.
    pub async fn tables(&self) -> Vec<String> {
        self.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY tablename COLLATE \"C\"").await
    }

    /// Runs the statements that end a failure's fix.
    pub async fn run_fix(&self, failure: &deltafan_core::Failure) {
        self.run(failure.fix.as_ref().unwrap().rsplit_once("run: ").unwrap().1).await;
    }

    pub async fn columns(&self, table: &str) -> Vec<String> {
        self.rows(&format!(
            "SELECT attname || ' ' || format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN '!' ELSE '' END
             FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
        ))
        .await
    }

    pub async fn has_waiting_session(&self) -> bool {
        let waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        !self.rows(waiting).await.is_empty()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let statements = [
            format!("DROP DATABASE {} WITH (FORCE)", self.name),
            format!("DROP OWNED BY {0}; DROP ROLE {0}", self.name),
        ];
        let cleanup = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(run_each(&server_url(), &statements));
        });
        // A failed cleanup has printed its panic, and must not hide the test's own result.
        let _ = cleanup.join();
    }
}
