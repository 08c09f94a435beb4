//! The caller's step, by the records that the plugin wrote as root.

use crate::{Result, because, cgroup};
use slurm_nsys_protocol::lease::{is_locked, now};
use slurm_nsys_protocol::step::{RECORD, Record, STEPS, cgroups};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// For each job, a link whose text is the time of its first grant.
const JOBS: &str = "/run/slurm-nsys/jobs";
/// A node cannot tell that a job is over, as steps may come and go.
const JOB_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
/// A record is not locked in its first moment.
const NEW_RECORD: Duration = Duration::from_secs(60);

pub struct Step {
    /// Of its folder.
    pub name: String,
    pub record: Record,
}

fn listing(folder: &str) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

impl Step {
    /// By our cgroup, which we inherited, and the caller's real uid.
    pub fn of_caller(uid: u32) -> Result<Step> {
        let own = cgroup::own()?;
        if !cgroups(&own).any(|(_, path)| path.contains("/step_")) {
            return Err(
                "the caller is in no step's cgroup (the helper works only inside a job, \
                and needs ProctrackType=proctrack/cgroup)"
                    .into(),
            );
        }
        let read = |folder: fs::DirEntry| {
            let path = folder.path().join(RECORD);
            let record = Record::decode(&fs::read(&path).ok()?)?;
            let is_ours = record.uid == uid && record.cgroup.holds(&own) && is_locked(&path);
            is_ours.then_some(Step {
                name: folder.file_name().into_string().ok()?,
                record,
            })
        };
        listing(STEPS).find_map(read).ok_or_else(|| {
            "no step of yours with --nsys is recorded for this cgroup (recording needs \
                ProctrackType=proctrack/cgroup, and room in /run)"
                .into()
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(STEPS).join(&self.name).join(name)
    }

    /// Each task is answered once. That also bounds the root processes that a job can start.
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

    /// When the job was first granted something on this node, in seconds since boot: now, if never
    /// before.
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

/// Removes what a killed slurmstepd left, and the times of old jobs.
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
