//! The CPU time and memory of processes, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// Linux reports CPU time in hundredths of a second, whatever its own tick.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// User and system time of all its threads.
    pub fn cpu(self) -> Result<Duration> {
        Ok(TICK * self.stat()?.own_ticks)
    }

    /// With that of its children, living or ended: PostgreSQL's work is done by those.
    pub fn family_cpu(self) -> Result<Duration> {
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let children = pids.filter_map(|pid| Self(pid).stat().ok()).filter(|stat| stat.parent == self.0);
        let living: u32 = children.map(|child| child.own_ticks).sum();
        let stat = self.stat()?;
        Ok(TICK * (stat.own_ticks + stat.reaped_ticks + living))
    }

    pub fn peak_resident_mib(self) -> Result<f64> {
        Ok(kibibytes(&self.read("status")?, "VmHWM").context("/proc gives no peak memory")? / 1024.0)
    }

    pub fn threads(self) -> Result<f64> {
        self.number("status", "Threads")
    }

    /// To files and sockets alike.
    pub fn bytes_written(self) -> Result<f64> {
        self.number("io", "wchar")
    }

    /// Lets the peak start again from what is resident now.
    pub fn forget_peak(self) -> Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.0), "5").context("cannot reset the peak memory")
    }

    fn number(self, file: &str, key: &str) -> Result<f64> {
        Ok(entry(&self.read(file)?, key).with_context(|| format!("/proc gives no {key}"))?.parse()?)
    }

    fn stat(self) -> Result<Stat> {
        Stat::parse(&self.read("stat")?).context("/proc gives no CPU time")
    }

    fn read(self, file: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).with_context(|| format!("process {} is gone", self.0))
    }
}

/// Finds a line such as `MemTotal:  1024 kB`.
pub fn kibibytes(text: &str, key: &str) -> Option<f64> {
    entry(text, key)?.strip_suffix(" kB")?.parse().ok()
}

/// Finds a line such as `model name : text`.
pub fn entry<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key).map(|line| line.1.trim())
}

#[derive(Debug, PartialEq)]
struct Stat {
    parent: u32,
    own_ticks: u32,
    reaped_ticks: u32,
}

impl Stat {
    fn parse(line: &str) -> Option<Self> {
        // The command's name, in parentheses, may contain anything. The numbers are those of proc(5).
        let fields: Vec<_> = line.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        Some(Self { parent: field(4)?, own_ticks: field(14)? + field(15)?, reaped_ticks: field(16)? + field(17)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_parentheses_does_not_shift_the_fields() {
        let line = "7 (a) b) S 3 7 7 0 -1 4194560 90 0 0 0 100 20 4 1 20 0 1 0";
        assert_eq!(Stat::parse(line), Some(Stat { parent: 3, own_ticks: 120, reaped_ticks: 5 }));
    }
}
