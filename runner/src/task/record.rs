//! Keeps a rank's manifest, and tells the user what is in it.
//!
//! A thousand ranks should not print the same line. The step's lowest profiled rank and
//! each node's are leads: a rank keeps quiet about what its leads' manifests already say.

use super::job::Job;
use super::reports::Reports;
use slurm_nsys_job::manifest::{FORMAT_VERSION, Manifest, Outcome};
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT};
use slurm_nsys_node::paths::absolute;
use slurm_nsys_protocol::options::Opt;
use slurm_nsys_protocol::text::say;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a rank that cannot tell its news later waits for its leads.
const LEAD_PATIENCE: Duration = Duration::from_secs(2);

/// Where the scratch directory is, which decides whether the user can fetch a file from it later.
#[derive(Clone, Copy, Default)]
pub enum ScratchPlace {
    #[default]
    Node,
    /// In the task's container, where it may or may not be a mount of the node's.
    Container,
    /// In a mount namespace that has ended. Only the sweeper can still read it.
    Gone,
}

impl ScratchPlace {
    /// Says what becomes of a file there that could not be saved.
    fn advice(self, file: &Path) -> String {
        let file = file.display();
        match self {
            ScratchPlace::Node => format!("Fetch {file} and any file beside it from this node."),
            ScratchPlace::Container => format!(
                "{file} is in the container, and is lost with it unless the node's directory is \
                 mounted there. Choose another directory with --nsys-output."
            ),
            ScratchPlace::Gone => {
                "The capture was in a directory that only the task could reach. Choose another \
                directory with --nsys-output."
                    .into()
            }
        }
    }
}

#[derive(Default)]
pub struct Record {
    pub manifest: Manifest,
    pub reports: Option<Reports>,
    /// How many have left something.
    pub captures: u32,
    /// Without this rank itself.
    leads: Vec<u32>,
    is_node_lead: bool,
    /// Warnings that a lead may have told already.
    untold: Vec<String>,
    /// Whether it is settled who tells where the reports go.
    folder_told: bool,
    /// On what this rank has told for its whole node.
    claims: Vec<UnixDatagram>,
    /// Whether a file could not be saved.
    has_failed: bool,
    pub scratch_place: ScratchPlace,
}

fn tells(lead: &Manifest, warning: &str, node: &str) -> bool {
    lead.warnings
        .contains(&warning.replace(&format!("on {node}"), &format!("on {}", lead.node)))
}

impl Record {
    pub fn new(job: &Job, step_lead: u32) -> Record {
        let rank = job.handoff.spec.rank;
        let mut leads = vec![step_lead, job.handoff.spec.first_rank_on_node];
        leads.retain(|lead| *lead != rank);
        leads.dedup();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            job: job.id(),
            step: job.handoff.spec.step.to_string(),
            restart: job.restart(),
            rank,
            tasks: job.tasks(),
            selected: job
                .handoff
                .spec
                .options
                .get(Opt::Ranks)
                .map(|text| String::from_utf8_lossy(text).into()),
            max_ranks: job.handoff.prepared.reply.max_ranks,
            node: job.node.clone(),
            program: job.program.path().display().to_string(),
            gpus: job.handoff.prepared.gpus.clone(),
            ..Manifest::default()
        };
        let is_node_lead = job.handoff.spec.first_rank_on_node == rank;
        let scratch_place = if job.is_in_container() {
            ScratchPlace::Container
        } else {
            ScratchPlace::Node
        };
        Record {
            manifest,
            leads,
            is_node_lead,
            scratch_place,
            ..Record::default()
        }
    }

    /// That of a runner that has gone.
    pub fn resume(reports: Reports) -> Option<Record> {
        let record = Record {
            manifest: reports.own_manifest()?,
            reports: Some(reports),
            ..Record::default()
        };
        Some(Record {
            captures: record.results().len() as u32,
            ..record
        })
    }

    /// Lists those of the saved files that are not listed yet.
    pub fn adopt(&mut self, mut saved: Vec<String>) {
        saved.retain(|name| !self.manifest.files.contains(name));
        self.manifest.files.extend(saved);
        self.captures = self.results().len() as u32;
    }

    /// The saved files that have one of these endings.
    pub fn paths(&self, endings: &[&str]) -> Vec<String> {
        let paths = self.reports.iter().flat_map(|reports| {
            self.manifest
                .files
                .iter()
                .map(|name| reports.shown.join(name))
        });
        paths
            .filter(|path| has_ending(path, endings))
            .map(|path| path.display().to_string())
            .collect()
    }

    /// The reports and raw captures, oldest first.
    pub fn results(&self) -> Vec<String> {
        self.paths(&[REPORT, RAW].concat())
    }

    /// In a container, takes the host's folder of that name if it can.
    pub fn open_folder(&mut self, job: &Job, wanted: &Path) -> Result<(), String> {
        let on_host = job
            .handoff
            .descriptors
            .host_directory
            .as_ref()
            .filter(|_| job.is_in_container())
            .and_then(|above| {
                let rest: PathBuf = wanted.components().skip(above.depth).collect();
                let reports = Reports::claim(
                    &Path::new("/proc/self/fd")
                        .join(above.fd.to_string())
                        .join(&rest),
                    &self.manifest,
                );
                Some(
                    reports
                        .ok()?
                        .shown_as(above.path.join(rest).components().collect()),
                )
            });
        let (folder, node) = (absolute(wanted), &job.node);
        let is_own = on_host.is_none();
        self.reports = Some(
            on_host
                .map_or_else(|| Reports::claim(&folder, &self.manifest), Ok)
                .map_err(|error| {
                    format!(
                        "cannot write reports to {} on {node}: {error}. Choose another folder \
                         with --nsys-output.",
                        folder.display()
                    )
                })?,
        );
        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        if is_own && job.is_in_container() && device(&folder) == device("/".as_ref()) {
            let folder = folder.display();
            self.warn_once(format!(
                "{folder} may vanish with the container. Give --nsys-output a folder of the \
                 host."
            ));
        }
        Ok(())
    }

    pub fn save(&mut self) {
        if let Some(Err(error)) = self
            .reports
            .as_ref()
            .map(|reports| reports.write_manifest(&self.manifest))
        {
            self.say_for_node(&format!(
                "cannot write a manifest on {}: {error}.",
                self.manifest.node
            ));
        }
    }

    /// Unless a rank of this node that still runs has said the same.
    fn say_for_node(&mut self, line: &str) {
        let (
            mut hash,
            Manifest {
                node, job, step, ..
            },
        ) = (DefaultHasher::new(), &self.manifest);
        line.hash(&mut hash);
        if let Some(claim) = slurm_nsys_node::control::claim(
            node,
            &format!("{job}.{step}"),
            &format!("{:x}", hash.finish()),
        ) {
            self.claims.push(claim);
            say(line);
        }
    }

    /// Notes something that other ranks probably meet too.
    pub fn warn_once(&mut self, warning: String) {
        self.manifest.warnings.push(warning.clone());
        self.untold.push(warning);
    }

    /// Notes something that befalls all of the step's ranks.
    pub fn warn_for_all(&mut self, warning: String) {
        self.untold
            .extend(self.leads.is_empty().then(|| warning.clone()));
        self.manifest.warnings.push(warning);
    }

    /// Tells at once of something that befell this rank.
    pub fn warn_now(&mut self, warning: String) {
        say(&format!(
            "rank {} on {}: {warning}",
            self.manifest.rank, self.manifest.node
        ));
        self.manifest.warnings.push(warning);
    }

    /// Tells what the leads have not. If a lead has yet to settle its plan, that is left
    /// for a later call, unless this is the `last_chance`.
    pub fn tell(&mut self, last_chance: bool) {
        if self.folder_told && self.untold.is_empty() {
            return;
        }
        let Some(reports) = &self.reports else {
            return self
                .untold
                .drain(..)
                .filter(|_| self.is_node_lead)
                .for_each(|warning| say(&warning));
        };
        let deadline = Instant::now() + LEAD_PATIENCE;
        let leads = loop {
            let manifests = self
                .leads
                .iter()
                .filter_map(|lead| reports.manifest_of(*lead, &self.manifest));
            let found: Vec<Manifest> = manifests
                .filter(|lead| lead.nsys.is_some() || lead.outcome != Outcome::Running)
                .collect();
            if found.len() == self.leads.len() || Instant::now() > deadline {
                break found;
            }
            if !last_chance {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        let (node, folder) = (self.manifest.node.clone(), reports.shown.clone());
        for warning in std::mem::take(&mut self.untold) {
            if !leads.iter().any(|lead| tells(lead, &warning, &node)) {
                self.say_for_node(&warning);
            }
        }
        let profiles =
            |rank: &Manifest| !matches!(rank.outcome, Outcome::Unprofiled | Outcome::Refused);
        if !self.folder_told
            && self.is_node_lead
            && profiles(&self.manifest)
            && !leads.iter().any(profiles)
        {
            // A node that cannot see the lead's manifest probably has a folder of its own.
            let whose = if self.leads.is_empty() {
                String::new()
            } else {
                format!(" of {node}")
            };
            say(&format!("reports{whose} go to {}", folder.display()));
        }
        self.folder_told = true;
    }

    /// The same for what came up at the end, where the leads may be a moment behind us.
    pub fn tell_at_the_end(&mut self) {
        let (deadline, node) = (Instant::now() + LEAD_PATIENCE, &self.manifest.node);
        let may_yet_tell = |rank: &u32| {
            let lead = self
                .reports
                .as_ref()
                .and_then(|reports| reports.manifest_of(*rank, &self.manifest));
            lead.is_some_and(|lead| {
                lead.outcome == Outcome::Running
                    && !self.untold.iter().all(|ours| tells(&lead, ours, node))
            })
        };
        while self.leads.iter().any(may_yet_tell) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.tell(true);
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
                let path = reports.shown.join(&name).display().to_string();
                self.manifest.files.push(name);
                Some(path)
            }
            Err(error) => {
                let advice = self.scratch_place.advice(source);
                let line = format!(
                    "cannot write to {}: {error}. {advice}",
                    reports.shown.display()
                );
                if std::mem::replace(&mut self.has_failed, true) {
                    self.manifest.warnings.push(line);
                } else {
                    self.warn_now(line);
                }
                None
            }
        }
    }
}
