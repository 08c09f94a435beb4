//! Keeps a rank's manifest, and tells the user what is in it.
//!
//! A thousand ranks should not print the same line. The step's lowest profiled rank and
//! each node's are leads: a rank keeps quiet about what its leads' manifests already say.

use super::job::Job;
use super::reports::Reports;
use crate::manifest::{FORMAT_VERSION, Manifest, Outcome};
use slurm_nsys_policy::text::say;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a rank that cannot tell its news later waits for its leads.
const LEAD_PATIENCE: Duration = Duration::from_secs(2);

pub struct Record {
    pub manifest: Manifest,
    pub reports: Option<Reports>,
    /// Without this rank itself.
    leads: Vec<u32>,
    is_node_lead: bool,
    /// Warnings that a lead may have told already.
    untold: Vec<String>,
    /// Whether it is settled who tells where the reports go.
    folder_told: bool,
}

impl Record {
    pub fn new(job: &Job, step_lead: u32) -> Record {
        let rank = job.handoff.rank;
        let mut leads = vec![step_lead, job.handoff.node_lead];
        leads.retain(|lead| *lead != rank);
        leads.dedup();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            job: job.id(),
            step: job.handoff.step.to_string(),
            restart: job.restart(),
            rank,
            node: job.node.clone(),
            program: job.program.path().display().to_string(),
            gpus: job.handoff.gpus.clone(),
            ..Manifest::default()
        };
        let is_node_lead = job.handoff.node_lead == rank;
        Record { manifest, reports: None, leads, is_node_lead, untold: Vec::new(), folder_told: false }
    }

    pub fn open_folder(&mut self, folder: &Path) -> Result<(), String> {
        self.reports = Some(Reports::claim(folder, &self.manifest).map_err(|error| {
            format!(
                "cannot write reports to {} on {}: {error}. Choose another folder with --nsys-output.",
                folder.display(),
                self.manifest.node
            )
        })?);
        Ok(())
    }

    pub fn save(&self) {
        if let Some(Err(error)) = self.reports.as_ref().map(|reports| reports.write_manifest(&self.manifest)) {
            say(&format!("rank {}: cannot write its manifest: {error}.", self.manifest.rank));
        }
    }

    /// Notes something that other ranks probably meet too.
    pub fn warn_once(&mut self, warning: String) {
        self.manifest.warnings.push(warning.clone());
        self.untold.push(warning);
    }

    /// Tells at once of something that befell this rank.
    pub fn warn_now(&mut self, warning: String) {
        say(&format!("rank {} on {}: {warning}", self.manifest.rank, self.manifest.node));
        self.manifest.warnings.push(warning);
    }

    /// Tells what the leads have not. If a lead has yet to write its manifest, that is left
    /// for a later call, unless this is the `last_chance`.
    pub fn tell(&mut self, last_chance: bool) {
        if self.folder_told && self.untold.is_empty() {
            return;
        }
        let Some(reports) = &self.reports else {
            return self.untold.drain(..).filter(|_| self.is_node_lead).for_each(|warning| say(&warning));
        };
        let deadline = Instant::now() + LEAD_PATIENCE;
        let leads = loop {
            let found: Vec<Manifest> =
                self.leads.iter().filter_map(|lead| reports.manifest_of(*lead, &self.manifest)).collect();
            if found.len() == self.leads.len() || Instant::now() > deadline {
                break found;
            }
            if !last_chance {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        let node = &self.manifest.node;
        for warning in self.untold.drain(..) {
            let tells_it = |lead: &Manifest| {
                lead.warnings.contains(&warning.replace(&format!("on {node}"), &format!("on {}", lead.node)))
            };
            if !leads.iter().any(tells_it) {
                say(&warning);
            }
        }
        let profiles = |rank: &Manifest| !matches!(rank.outcome, Outcome::Unprofiled | Outcome::Refused);
        if !self.folder_told && self.is_node_lead && profiles(&self.manifest) && !leads.iter().any(profiles) {
            // A node that cannot see the lead's manifest probably has a folder of its own.
            let whose = if self.leads.is_empty() { String::new() } else { format!(" of {node}") };
            say(&format!("reports{whose} go to {}", reports.folder.display()));
        }
        self.folder_told = true;
    }

    /// Tells everything, whatever the leads say: they may be killed before they can.
    pub fn tell_all(&mut self) {
        self.untold.drain(..).for_each(|warning| say(&warning));
    }

    /// Copies a file from scratch to the report folder, and says so if that fails.
    pub fn publish(&mut self, source: &Path, ending: &str) -> Option<String> {
        let reports = self.reports.as_ref()?;
        match reports.publish(source, ending) {
            Ok(name) => {
                let path = reports.folder.join(&name).display().to_string();
                self.manifest.files.push(name);
                Some(path)
            }
            Err(error) => {
                let (folder, source) = (reports.folder.display(), source.display());
                self.warn_now(format!("cannot write to {folder}: {error}. Fetch {source} from this node."));
                None
            }
        }
    }
}
