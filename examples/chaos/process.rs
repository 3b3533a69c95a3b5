//! The programs that the driver runs.

use std::fs::File;
use std::path::Path;

use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::database::Database;
use crate::{MAX_WAIT, Result, config_file};

/// A program with a log of its own, killed when dropped.
pub struct Process {
    name: String,
    command: Command,
    child: Child,
}

impl Process {
    pub fn start(name: &str, mut command: Command, logs: &Path) -> Result<Self> {
        let log = File::create(logs.join(format!("{name}.log")))?;
        let child = command.stdout(log.try_clone()?).stderr(log).kill_on_drop(true).spawn()?;
        Ok(Self { name: name.into(), command, child })
    }

    pub fn expect_running(&mut self) -> Result {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => Err(format!("{} ended by itself, with {status}", self.name).into()),
        }
    }

    pub async fn expect_success(&mut self) -> Result {
        match timeout(MAX_WAIT, self.child.wait()).await.map_err(|_| format!("{} did not end", self.name))?? {
            status if status.success() => Ok(()),
            status => Err(format!("{} ended with {status}", self.name).into()),
        }
    }

    pub async fn kill(&mut self) -> Result {
        self.expect_running()?;
        Ok(self.child.kill().await?)
    }

    pub async fn kill_and_start(&mut self) -> Result {
        self.kill().await?;
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub async fn signal(&mut self, signal: &str) -> Result {
        self.expect_running()?;
        let id = self.child.id().ok_or("the process has no id")?;
        // The shell's own kill, which unlike the program is on every machine.
        succeed(Command::new("sh").args(["-c", &format!("kill -{signal} {id}")])).await
    }
}

/// Four clients, so that transactions interleave in the log. The time limit matters only if the driver is killed.
pub fn pgbench(source: &Database, seed: u64, logs: &Path) -> Result<Process> {
    let mut command = Command::new("pgbench");
    command.args(["--no-vacuum", "--client=4", "--rate=25", "--time=86400", &format!("--random-seed={seed}")]);
    for weighted in ["transfer.sql@4", "document.sql@1"] {
        command.arg("--file").arg(config_file(weighted));
    }
    command.arg(&source.url);
    Process::start("pgbench", command, logs)
}

/// The script bounds its own waits.
pub async fn stack(name: &str, verb: &str, service: &str) -> Result {
    succeed(Command::new("scripts/stack").env("DELTAFAN_STACK_NAME", name).args([verb, service])).await
}

pub async fn succeed(command: &mut Command) -> Result {
    let output = command.output().await?;
    if output.status.success() {
        return Ok(());
    }
    let (program, complaint) = (command.as_std().get_program().display(), String::from_utf8_lossy(&output.stderr));
    Err(format!("{program} failed: {complaint}").into())
}
