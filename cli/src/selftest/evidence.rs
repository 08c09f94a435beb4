//! Loads what the checks judge: the record of the steps, and their manifests and reports.

use super::record::{Record, manifest_of};
use crate::workload::spec::Work;
use anyhow::Result;
use slurm_nsys_analysis::digest::{Digest, Scope};
use slurm_nsys_analysis::export::Exporter;
use slurm_nsys_analysis::{Options, input};
use slurm_nsys_job::manifest::Manifest;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The reports are small, so an export that stalls for this long has hung.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(60);

/// The manifest and the report that one profiled step has left.
pub struct Capture {
    pub manifest: Manifest,
    pub digest: Result<Digest, String>,
}

pub struct Evidence {
    pub record: Record,
    /// A step that left no manifest is missing here.
    pub captures: BTreeMap<Work, Capture>,
}

impl Evidence {
    /// Reads the record in a selftest's directory, and reads each step's report as `summary` would.
    pub fn gather(directory: &Path, nsys_use: Option<&str>) -> Result<Evidence> {
        let record = Record::load(directory)?;
        let with_manifest = |work| Some((work, manifest_of(directory, work)?));
        let manifests = BTreeMap::from_iter(Work::ALL.into_iter().filter_map(with_manifest));
        let exporter = |nsys_use: Option<&str>| {
            let options = Options {
                jobs: None,
                nsys_use: nsys_use.map(String::from),
                timeout: EXPORT_TIMEOUT,
            };
            Exporter::new(&options, manifests.values())
        };
        // The nsys that the steps used may be installed only on the compute nodes.
        let exporter = exporter(nsys_use)
            .or_else(|_| exporter(None))?
            .without_cache();
        let mut captures = BTreeMap::new();
        for (work, manifest) in manifests {
            let digest = digest_of(&exporter, directory.join(work.name()));
            captures.insert(work, Capture { manifest, digest });
        }
        Ok(Evidence { record, captures })
    }
}

/// Reads the one capture in the report directory of a step.
fn digest_of(exporter: &Exporter, reports: PathBuf) -> Result<Digest, String> {
    let inputs = input::find(&[reports]).map_err(|error| format!("{error:#}"))?;
    let rank = inputs.ranks.into_iter().next().unwrap_or_default();
    match rank.captures.first() {
        Some(capture) => exporter.with_export(capture, "", |database| {
            Digest::read(database, &Scope::default())
        }),
        None => Err(rank.missing.map(|why| why.to_string()).unwrap_or_default()),
    }
}
