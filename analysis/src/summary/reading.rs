//! The work of reducing one capture to its digest.

use crate::digest::{Digest, Scope};
use crate::engine::Work;
use crate::export::{self, Exporter, Extract};
use crate::input::Capture;
use crate::options::Options;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::Manifest;
use std::path::Path;

#[derive(Clone, Serialize, Deserialize)]
pub struct Reading {
    pub capture: Capture,
    pub scope: Scope,
}

impl Work for Reading {
    const NAME: &'static str = "digest";
    const TITLE: &'static str = "Reading reports";
    const IS_KEPT: bool = true;
    type Tools = Exporter;
    type Output = Digest;

    fn tools(options: &Options, manifests: &[Manifest]) -> anyhow::Result<Exporter> {
        Exporter::new(options, manifests)
    }

    fn files(&self) -> Vec<&Path> {
        self.capture.files()
    }

    fn settings(&self) -> String {
        format!("{} {:?}", Digest::CACHE_TAG, self.scope)
    }

    fn seconds(&self, exporter: &Exporter) -> f64 {
        match exporter.has_cached::<Digest>(&self.capture, &self.settings()) {
            true => 0.0,
            false => export::seconds_to_read(&self.capture),
        }
    }

    fn run(&self, exporter: &Exporter, _: &Path) -> Result<Digest, String> {
        let read = |database: &_| Digest::read(database, &self.scope);
        exporter.with_export(&self.capture, &self.settings(), read)
    }

    fn can_reuse(&self, digest: &Digest, _: &Path) -> bool {
        !digest.is_provisional
    }
}
