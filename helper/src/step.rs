//! Finds the caller's step among the records that the plugin wrote as root, and keeps the helper's
//! own notes on steps and jobs.

use crate::cgroup;
use crate::error::{Result, because};
use slurm_nsys_protocol::lease::{is_locked, now};
use slurm_nsys_protocol::step::{RECORD, STEPS, StepRecord, cgroups};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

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
        let read = |directory: fs::DirEntry| {
            let path = directory.path().join(RECORD);
            let record = StepRecord::decode(&fs::read(&path).ok()?)?;
            let is_ours = record.uid == uid && record.cgroup.holds(&own) && is_locked(&path);
            is_ours.then_some(Step {
                name: directory.file_name().into_string().ok()?,
                record,
            })
        };
        listing(STEPS).find_map(read).ok_or_else(|| {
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

    /// Returns when the job got its first grant on this node, in seconds since boot. The first call
    /// records the current time.
    pub fn first_grant(&self) -> Result<u64> {
        let link = Path::new(JOBS).join(self.record.job.to_string());
        let _ = fs::create_dir(JOBS);
        let _ = std::os::unix::fs::symlink(now().to_string(), &link);
        let text = fs::read_link(&link).map_err(because("cannot note the job's first grant"))?;
        text.to_string_lossy()
            .parse()
            .map_err(because("cannot read the job's first grant"))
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
