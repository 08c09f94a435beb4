//! The cluster's processes.

use nix::unistd::Pid;
use std::fs;

pub struct Process {
    pub pid: Pid,
    pub name: String,
}

pub fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        Some(Process {
            pid,
            name: fs::read_to_string(entry.path().join("comm"))
                .ok()?
                .trim_end()
                .into(),
        })
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(read)
        .collect()
}

impl Process {
    fn words_of(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .split_terminator('\0')
            .map(String::from)
            .collect()
    }

    pub fn arguments(&self) -> Vec<String> {
        self.words_of("cmdline")
    }

    /// Each is `NAME=VALUE`.
    pub fn has_variables(&self, wanted: &[String]) -> bool {
        let environment = self.words_of("environ");
        wanted.iter().all(|variable| environment.contains(variable))
    }
}
