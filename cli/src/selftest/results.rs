//! Shows the results of the selftest, to a person or to a script.

use super::checks::{Check, Verdict};
use super::evidence::Evidence;
use serde::Serialize;
use slurm_nsys_protocol::text::clean;
use std::path::Path;

#[derive(Serialize)]
pub struct Results {
    format_version: u32,
    checks: Vec<Check>,
    versions: Versions,
    job: Option<u32>,
    node: Option<String>,
    /// The selftest's directory, or `None` if it was removed.
    #[serde(rename = "folder")]
    directory: Option<String>,
}

#[derive(Serialize)]
struct Versions {
    slurm: Option<String>,
    nsys: Option<String>,
    driver: Option<String>,
    gpu: Option<String>,
}

impl Results {
    pub fn new(checks: Vec<Check>, evidence: &Evidence, directory: Option<&Path>) -> Results {
        let Evidence { record, captures } = evidence;
        let (allocation, node) = (record.allocation.as_ref().ok(), record.before.as_ref().ok());
        let used_gpu = record
            .steps
            .values()
            .flatten()
            .find_map(|done| done.cuda.clone().ok());
        let versions = Versions {
            slurm: record.slurm.clone(),
            nsys: captures
                .values()
                .find_map(|capture| Some(capture.manifest.nsys.as_ref()?.version.clone())),
            driver: node.and_then(|node| node.driver.clone()),
            gpu: used_gpu.or_else(|| node?.gpu.clone()),
        };
        Results {
            format_version: 1,
            checks,
            versions,
            job: allocation.map(|allocation| allocation.job),
            node: allocation.map(|allocation| allocation.node.clone()),
            directory: directory.map(|directory| directory.display().to_string()),
        }
    }

    pub fn text(&self) -> String {
        let count = |verdict| {
            self.checks
                .iter()
                .filter(|check| check.result == verdict)
                .count()
        };
        let [passed, failed, skipped] =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
        let place = self
            .node
            .as_ref()
            .zip(self.job)
            .map_or("No job".into(), |(node, job)| format!("{node}, job {job}"));
        let Versions {
            slurm,
            nsys,
            driver,
            gpu,
        } = &self.versions;
        let [slurm, nsys, driver, gpu] =
            [slurm, nsys, driver, gpu].map(|version| version.as_deref().unwrap_or("none"));
        let mut lines = vec![
            format!("{place}: {passed} passed, {failed} failed, {skipped} skipped."),
            format!("Slurm {slurm}, nsys {nsys}, driver {driver}, GPU {gpu}"),
            String::new(),
        ];
        for Check { id, result, detail } in &self.checks {
            lines.push(format!(
                "{:8} {id:21} {detail}",
                format!("{result:?}").to_lowercase()
            ));
        }
        if let Some(directory) = &self.directory {
            lines.extend([
                String::new(),
                format!("The steps' logs and reports are in {directory}"),
            ]);
        }
        lines.iter().map(|line| clean(line, 5000) + "\n").collect()
    }
}
