//! Private servers on loopback.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use deltafan_testkit::CertificateAuthority;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use url::Url;

use super::{Database, eventually};

/// Neither server runs as root.
const NOBODY: u32 = 65_534;

pub struct Server {
    pub url: Url,
    process: Child,
    _home: ServerFolder,
}

impl Server {
    /// PgBouncer in transaction mode. It has one server connection, which it resets after every transaction.
    pub async fn pgbouncer(database: &Database) -> Self {
        let (home, port, name) = (ServerFolder::new(), free_port(), &database.name);
        let users = home.write("users", &format!("\"{name}\" \"{}\"\n", Database::PASSWORD));
        let settings = format!(
            "[databases]\n{name} = host={} port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\npool_mode = transaction\n\
             default_pool_size = 1\nserver_reset_query_always = 1\n{}",
            database.url.host_str().unwrap(),
            database.url.port().unwrap_or(5432),
            users.display(),
            if home.is_root { "user = nobody\n" } else { "" },
        );
        let mut url = database.role_url();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(port)).unwrap();
        let mut command = Command::new("pgbouncer");
        command.arg(home.write("pgbouncer.ini", &settings));
        let server = Self::spawn(command, url, home);
        eventually("PgBouncer listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        server
    }

    /// PostgreSQL with TLS, from the same programs as the shared server. Its database `template1` takes only clients
    /// with a certificate for `postgres`.
    pub async fn postgres_with_tls(database: &Database, authority: &CertificateAuthority) -> Self {
        let programs =
            PathBuf::from(database.rows("SELECT setting FROM pg_config WHERE name = 'BINDIR'").await.remove(0));
        let (home, port) = (ServerFolder::new(), free_port());
        let data = home.directory.path().join("data");
        let made =
            home.command(&programs.join("initdb")).args(["--no-sync", "-U", "postgres"]).arg(&data).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let rules = "hostssl template1 all 127.0.0.1/32 cert\nhostssl postgres all 127.0.0.1/32 trust\n";
        let mut command = home.command(&programs.join("postgres"));
        command.arg("-D").arg(&data).args(["-h", "127.0.0.1", "-k", "", "-l", "-F", "-p", &port.to_string()]);
        let (certificate, key) = authority.issue("127.0.0.1");
        let [ca, certificate, key] =
            [&authority.file, &certificate, &key].map(|file| fs::read_to_string(file).unwrap());
        for (setting, text) in
            [("hba_file", rules), ("ssl_ca_file", &ca), ("ssl_cert_file", &certificate), ("ssl_key_file", &key)]
        {
            command.arg(format!("--{setting}={}", home.write(setting, text).display()));
        }
        let server =
            Self::spawn(command, format!("postgres://postgres@127.0.0.1:{port}/postgres").parse().unwrap(), home);
        eventually("PostgreSQL is up", async || PgConnection::connect(server.url.as_str()).await.is_ok()).await;
        server
    }

    fn spawn(mut command: Command, url: Url, home: ServerFolder) -> Self {
        let process = command.stderr(Stdio::null()).spawn().expect("scripts/stack installs the servers");
        Self { url, process, _home: home }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Unlike a kill, this lets PostgreSQL end its children and free its shared memory.
        let _ = Command::new("sh").args(["-c", &format!("kill -INT {}", self.process.id())]).status();
        let _ = self.process.wait();
    }
}

/// A folder that belongs to the account which runs the server.
struct ServerFolder {
    directory: TempDir,
    is_root: bool,
}

impl ServerFolder {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let home = Self { is_root: directory.path().metadata().unwrap().uid() == 0, directory };
        home.hand_over(home.directory.path());
        home
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        self.hand_over(&path);
        path
    }

    fn hand_over(&self, path: &Path) {
        if self.is_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
