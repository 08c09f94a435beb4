//! Finds the caller's step among the records that the plugin wrote as root, and keeps the helper's
//! own notes on steps and jobs.

use crate::cgroup;
use crate::error::{Result, because};
use crate::lock::lock_file;
use slurm_nsys_protocol::fields::{Reader, Writer};
use slurm_nsys_protocol::lease::{is_locked, now};
use slurm_nsys_protocol::step::{RECORD, STEPS, StepRecord, cgroups};
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// This directory holds a symbolic link for each job, whose target is the time of the job's first
/// grant.
const JOBS: &str = "/run/slurm-nsys/jobs";
/// How long that time is kept. A node cannot tell that a job is over, since its steps come and go.
const JOB_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
/// The plugin locks a record just after creating it, so one younger than this is never taken as
/// stale.
const NEW_RECORD: Duration = Duration::from_secs(60);

pub struct Step {
    /// The name of the step's directory under [`STEPS`].
    pub name: String,
    pub record: StepRecord,
}

fn listing(directory: &str) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// Lists the steps that have a record. Their slurmstepd may have been killed.
pub fn recorded() -> impl Iterator<Item = Step> {
    listing(STEPS).filter_map(|directory| {
        let record = StepRecord::decode(&fs::read(directory.path().join(RECORD)).ok()?)?;
        Some(Step {
            name: directory.file_name().into_string().ok()?,
            record,
        })
    })
}

impl Step {
    /// Finds the live step that matches the caller's real uid and the cgroup that we inherited.
    pub fn of_caller(uid: u32) -> Result<Step> {
        let own = cgroup::own()?;
        if !cgroups(&own).any(|(_, path)| path.contains("/step_")) {
            return Err(
                "the caller is in no step's cgroup (the helper works only inside a job, \
                and needs ProctrackType=proctrack/cgroup)"
                    .into(),
            );
        }
        let is_ours = |step: &Step| {
            step.record.uid == uid
                && step.record.cgroup.holds(&own)
                && is_locked(&step.file(RECORD))
        };
        recorded().find(is_ours).ok_or_else(|| {
            "no step of yours with --nsys is recorded for this cgroup (recording needs \
                ProctrackType=proctrack/cgroup, and room in /run)"
                .into()
        })
    }

    /// Returns the path of a file in the step's directory, which only root can enter.
    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(STEPS).join(&self.name).join(name)
    }

    /// Marks a task as answered, and fails if it already was. This also bounds the number of root
    /// processes that a job can start.
    pub fn claim(&self, task: u32) -> Result {
        if task >= self.record.tasks {
            return Err("the step has no such task on this node".into());
        }
        File::create_new(self.file(&format!("task-{task}")))
            .map(drop)
            .map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => "this task has had its answer".into(),
                _ => format!("cannot write to {STEPS}: {error}"),
            })
    }

    /// Runs `work` for the first of the step's tasks that asks. The others wait for it, and get the
    /// same outcome. `timeout` is the time limit that `work` itself has.
    pub fn once(
        &self,
        name: &str,
        timeout: Duration,
        work: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(self.file(name));
        let mut file = lock_file(
            file.map_err(because("cannot keep the answer"))?,
            2 * timeout,
        )?;
        let mut kept = Writer::default();
        file.read_to_end(&mut kept.0)
            .map_err(because("cannot read the answer"))?;
        // A partly written answer could name another account or user, so it does not count.
        if Reader(&kept.0).bytes("end").is_none() {
            kept = Writer::default();
            match work() {
                Ok(answer) => kept.text("answer", answer),
                Err(error) => kept.text("error", error),
            }
            kept.text("end", "");
            let _ = file.set_len(0).and_then(|()| file.write_all(&kept.0));
        }
        let fields = Reader(&kept.0);
        fields
            .one("answer")
            .ok_or_else(|| fields.one("error").unwrap_or_default())
    }

    fn job_link(&self) -> PathBuf {
        Path::new(JOBS).join(self.record.job.to_string())
    }

    /// Returns when the job got its first grant on this node, in seconds since boot. The first call
    /// records the current time.
    pub fn first_grant(&self) -> Result<u64> {
        let _ = fs::create_dir(JOBS);
        let _ = std::os::unix::fs::symlink(now().to_string(), self.job_link());
        let text =
            fs::read_link(self.job_link()).map_err(because("cannot note the job's first grant"))?;
        text.to_string_lossy()
            .parse()
            .map_err(because("cannot read the job's first grant"))
    }

    /// Replaces a first grant from before the job was submitted, which was that of an earlier job
    /// with the same id. The step's other tasks may be reading it.
    pub fn renew_grant_from_before(&self, submitted: SystemTime) {
        let noted = self
            .job_link()
            .symlink_metadata()
            .and_then(|link| link.modified());
        if noted.is_ok_and(|noted| noted < submitted) {
            let draft = self.file("first-grant");
            let _ = std::os::unix::fs::symlink(now().to_string(), &draft)
                .and_then(|()| fs::rename(draft, self.job_link()));
        }
    }
}

/// Removes the records that a killed slurmstepd has left, and the first-grant times of old jobs.
pub fn remove_stale() {
    let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    for step in listing(STEPS)
        .filter(|step| age(step) > Some(NEW_RECORD) && !is_locked(&step.path().join(RECORD)))
    {
        let _ = fs::remove_dir_all(step.path());
    }
    for job in listing(JOBS).filter(|job| age(job) > Some(JOB_MEMORY)) {
        let _ = fs::remove_file(job.path());
    }
}
