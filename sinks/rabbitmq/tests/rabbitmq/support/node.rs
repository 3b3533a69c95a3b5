//! A private RabbitMQ node on loopback, run from the programs that `scripts/stack` uses.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

use super::eventually;

const UNPACKED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.stack/packages/rabbitmq-server");

/// Starting one is heavy, and two at once could pick the same free port.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct Node {
    pub port: u16,
    erlang_port: u16,
    epmd_port: u16,
    processes: Vec<Child>,
    home: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Node {
    /// `settings` makes `rabbitmq.conf` from the loopback address to listen on.
    pub async fn start(settings: impl FnOnce(&str) -> String) -> Self {
        let _turn = ONE_AT_A_TIME.lock().await;
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, erlang_port, epmd_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut node = Self { port, erlang_port, epmd_port, processes: vec![], home: TempDir::new().unwrap(), _turn };

        let settings = settings(&format!("127.0.0.1:{port}"));
        fs::write(node.file("rabbitmq.conf"), format!("{settings}\ndistribution.listener.interface = 127.0.0.1\n"))
            .unwrap();
        fs::write(node.file("enabled_plugins"), "[].").unwrap();

        // Erlang would otherwise start a port mapper that outlives the test.
        node.processes.push(node.command("epmd").stderr(Stdio::null()).spawn().unwrap());
        eventually("epmd listens", async || TcpStream::connect(("127.0.0.1", epmd_port)).is_ok()).await;

        let log = node.file("output");
        // RABBITMQ_ALLOW_INPUT makes the launcher exec the VM, so that killing the child ends the node.
        let mut server = node.command("rabbitmq-server");
        server.env("RABBITMQ_ALLOW_INPUT", "1").arg("-noinput").stdout(File::create(&log).unwrap());
        node.processes.push(server.spawn().unwrap());
        eventually("the node has started", async || {
            let output = fs::read_to_string(&log).unwrap();
            assert!(node.processes[1].try_wait().unwrap().is_none(), "the node has ended:\n{output}");
            output.contains("Server startup complete")
        })
        .await;
        node
    }

    pub fn url(&self, login: &str) -> String {
        format!("amqp://{login}@127.0.0.1:{}/%2f", self.port)
    }

    /// Runs `rabbitmqctl`.
    pub async fn control(&self, arguments: &[&str]) -> String {
        let output = tokio::process::Command::from(self.command("rabbitmqctl")).args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Names every path, so that nothing is read from or written to the machine's own installation.
    fn command(&self, program: &str) -> Command {
        let path = std::env::var("PATH").unwrap();
        let programs = match std::env::var("DELTAFAN_RABBITMQ4") {
            Ok(prefix) => format!("{prefix}/lib/rabbitmq/sbin:{prefix}/bin"),
            Err(_) => format!("{UNPACKED}/usr/lib/rabbitmq/bin:{UNPACKED}/usr/lib/erlang/bin:/usr/lib/rabbitmq/bin"),
        };
        let mut command = Command::new(program);
        command
            .stdin(Stdio::null())
            .current_dir(self.home.path())
            .env("HOME", self.home.path())
            .env("LC_ALL", "C.UTF-8")
            .env("PATH", format!("{programs}:{path}"))
            .env("LD_LIBRARY_PATH", format!("{UNPACKED}/usr/lib/{ARCH}-linux-gnu:{UNPACKED}/lib/{ARCH}-linux-gnu"))
            .env("UNPACKED_ERLANG", Path::new(UNPACKED).join("usr/lib/erlang"))
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            .env("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1}")
            .env("RABBITMQ_SERVER_ERL_ARGS", "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none")
            .env("RABBITMQ_NODENAME", "private@localhost")
            .env("RABBITMQ_DIST_PORT", self.erlang_port.to_string())
            .env("RABBITMQ_LOGS", "-");
        for (variable, name) in [
            ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONFIG_FILES", "conf.d"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ] {
            command.env(variable, self.file(name));
        }
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
