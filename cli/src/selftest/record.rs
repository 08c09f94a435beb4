//! Records what the selftest's steps did. The record is saved beside their reports, so that they
//! can be judged on another machine.

use crate::workload::node::Node;
use crate::workload::spec::{Allocation, Done, Work};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::{self, Manifest};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const FILE: &str = "selftest.json";
const FORMAT_VERSION: u32 = 1;

/// The outcome of each step. An error is a clause that says why the step did not do its part.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// The version that `srun --version` printed.
    pub slurm: Option<String>,
    pub allocation: Result<Allocation, String>,
    /// A step that was not started is missing.
    pub steps: BTreeMap<Work, Result<Done, String>>,
    pub before: Result<Node, String>,
    pub after: Result<Node, String>,
}

impl Record {
    pub fn new(slurm: Option<String>, allocation: Result<Allocation, String>) -> Record {
        let unseen = || Err("the selftest did not get that far".into());
        let (before, after) = (unseen(), unseen());
        Record {
            format_version: FORMAT_VERSION,
            slurm,
            allocation,
            steps: BTreeMap::new(),
            before,
            after,
        }
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        let path = directory.join(FILE);
        // The record is saved after each step, and a kill during a save must leave the earlier one
        // whole.
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn load(directory: &Path) -> Result<Record> {
        let path = directory.join(FILE);
        let read = || -> Result<Record> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
        let record = read().with_context(|| {
            format!(
                "name a folder that a selftest kept, as {} cannot be read",
                path.display()
            )
        })?;
        ensure!(
            record.format_version == FORMAT_VERSION,
            "{} takes a later slurm-nsys",
            path.display()
        );
        Ok(record)
    }
}

/// Returns the manifest that the step for this work has left, if it has left one.
pub fn manifest_of(directory: &Path, work: Work) -> Option<Manifest> {
    manifest::read(&directory.join(work.name()).join("rank0000.json")).ok()?
}
