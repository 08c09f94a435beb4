//! `kit.json` in the archive: what the kit found on the machine, and what it ran there.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;

const FILE: &str = "kit.json";

/// The selftests, by the names of their folders. Root's is run only if the user's got no GPU metrics.
pub const SELFTESTS: [&str; 2] = ["selftest", "selftest-as-root"];
/// The training loop runs in each way in each round, as time allows.
pub const WAYS: [&str; 3] = ["ours", "plain", "typed"];
pub const ROUNDS: u32 = 3;

/// The name of a run of the training loop, of its log, and of the folder of its capture.
pub fn training(way: &str, round: u32) -> String {
    format!("train-{way}-{round}")
}

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// What `nsys --version` printed.
    pub nsys: String,
    /// Whether the driver lists a GPU.
    pub has_gpu: bool,
    /// Why the workloads ran under the runner alone.
    pub without_slurm: Option<String>,
    /// Why the training loop did not run.
    pub without_torch: Option<String>,
    /// Whether nsys converted a capture there. If not, the captures in the archive have no CPU samples.
    pub converts: bool,
    /// Whether CUDA worked for the user. Of root's selftest, only the GPU metrics are then kept and judged.
    pub user_has_cuda: bool,
    pub commands: Vec<Ran>,
    /// What else the reader of the results should know.
    pub notes: Vec<String>,
}

/// One command. Its output is in `NAME.log`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ran {
    pub name: String,
    pub seconds: f64,
    /// `None` if it exited with status 0.
    pub failure: Option<String>,
    /// Whether the kit ended it, or did not start it, for lack of time or after a signal.
    pub is_cut_short: bool,
}

/// What `train.py` prints.
#[derive(Deserialize)]
pub struct Training {
    pub torch: String,
    pub device: String,
    /// The folder of the cuBLAS that PyTorch loaded.
    pub cublas: Option<String>,
    pub iterations: u64,
    pub seconds: f64,
}

pub fn log_of(results: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(results.join(format!("{name}.log"))).unwrap_or_default())
        .into()
}

/// The end of a command's output, in one line.
pub fn last_lines(results: &Path, name: &str) -> String {
    let log = log_of(results, name);
    let lines: Vec<&str> = log
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    slurm_nsys_protocol::text::clean(&lines[lines.len().saturating_sub(2)..].join(" "), 400)
}

impl Training {
    pub fn printed_by(results: &Path, name: &str) -> Option<Training> {
        log_of(results, name)
            .lines()
            .find_map(|line| serde_json::from_str(line.split_once("train: ")?.1).ok())
    }
}

impl Journal {
    pub fn save(&self, results: &Path) -> Result<()> {
        Ok(fs::write(
            results.join(FILE),
            serde_json::to_string_pretty(self)?,
        )?)
    }

    pub fn load(results: &Path) -> Result<Journal> {
        let bytes = fs::read(results.join(FILE))
            .context("this is no archive of the GPU kit, as it has no kit.json")?;
        serde_json::from_slice(&bytes)
            .context("its kit.json is damaged, or was written by another release of the kit")
    }

    /// Whether this round of the training loop has CPU samples. The last one always runs as users would type it.
    pub fn samples_in(&self, round: u32) -> bool {
        self.converts || round == ROUNDS
    }

    pub fn ran(&self, name: &str) -> Option<&Ran> {
        self.commands.iter().find(|ran| ran.name == name)
    }
}
