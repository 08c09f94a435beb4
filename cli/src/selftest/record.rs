//! What the selftest's steps did. It is saved beside their reports, so that they can be judged on
//! another machine.

use crate::workload::node::Node;
use crate::workload::{Allocation, Done, Work};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const FILE: &str = "selftest.json";
const FORMAT_VERSION: u32 = 1;

/// Each error is a clause that says why a step did not do its part.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// What `srun --version` printed.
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

    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        // It is saved after each step, and a kill must leave the earlier one whole.
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn load(folder: &Path) -> Result<Record> {
        let path = folder.join(FILE);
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
