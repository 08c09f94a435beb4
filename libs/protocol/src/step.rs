//! The record of a step that asked for `--nsys`. The plugin writes it as root, and keeps it locked
//! for as long as slurmstepd lives. The helper learns about its caller's step only from this
//! record.

use crate::fields::{Reader, Writer};
use crate::options::RawOptions;
use std::fmt;

pub const RUN: &str = "/run/slurm-nsys";
/// This directory holds a directory for each step, in which the record is the file [`RECORD`].
pub const STEPS: &str = "/run/slurm-nsys/steps";
pub const RECORD: &str = "record";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepRecord {
    pub job: u32,
    pub step: StepId,
    pub uid: u32,
    pub cgroup: StepCgroup,
    /// How many of the step's tasks run on this node.
    pub tasks: u32,
    /// Slurm's release as in its header, where 0x180b00 is 24.11.
    pub slurm: u32,
    /// The user's options. Unlike the other fields, these are untrusted.
    pub options: RawOptions,
}

impl StepRecord {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.text("job", self.job);
        out.text("step", self.step.0);
        out.text("uid", self.uid);
        out.text("hierarchy", &self.cgroup.hierarchy);
        out.text("cgroup", &self.cgroup.path);
        out.text("tasks", self.tasks);
        out.text("slurm", self.slurm);
        self.options.write(&mut out);
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Option<StepRecord> {
        let fields = Reader(bytes);
        Some(StepRecord {
            job: fields.one("job")?,
            step: StepId(fields.one("step")?),
            uid: fields.one("uid")?,
            cgroup: StepCgroup {
                hierarchy: fields.one("hierarchy")?,
                path: fields.one("cgroup")?,
            },
            tasks: fields.one("tasks")?,
            slurm: fields.one("slurm")?,
            options: RawOptions::read(&fields),
        })
    }
}

/// Lists the hierarchies and paths in the text of `/proc/PID/cgroup`. The hierarchy of cgroup v2
/// has an empty name.
pub fn cgroups(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// The cgroup that holds all of a step's tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepCgroup {
    pub hierarchy: String,
    pub path: String,
}

impl StepCgroup {
    /// Derives the step's cgroup from the text of slurmstepd's own `/proc/self/cgroup`. That way it
    /// does not depend on how Slurm names a job's cgroup, which changed in 26.05. Returns `None` if
    /// Slurm does not track processes by cgroup.
    pub fn of_slurmstepd(text: &str, step: StepId) -> Option<StepCgroup> {
        cgroups(text).find_map(|(hierarchy, path)| {
            let (parent, last) = path.rsplit_once('/')?;
            let path = match hierarchy {
                "" if last == "slurm" && parent.rsplit('/').next()?.starts_with("step_") => {
                    parent.into()
                }
                // Under v1 slurmstepd stays above the step, so that it is not frozen with it.
                "freezer" if last.starts_with("job_") => format!("{path}/step_{step}"),
                _ => return None,
            };
            Some(StepCgroup {
                hierarchy: hierarchy.into(),
                path,
            })
        })
    }

    /// Returns whether the process whose `/proc/PID/cgroup` is `text` is in this step. The whole
    /// path is compared, since users can create look-alike names further down.
    pub fn holds(&self, text: &str) -> bool {
        let below = |(hierarchy, path): (&str, &str)| {
            // A heterogeneous step's name ends in +COMPONENT.
            let rest = path
                .strip_prefix(&self.path)
                .filter(|_| hierarchy == self.hierarchy);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '+']))
        };
        cgroups(text).any(below)
    }
}

/// Slurm's id of a step. Special steps, such as the batch script, have ids near `u32::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepId(pub u32);

impl StepId {
    pub const BATCH: StepId = StepId(0xffff_fffb);

    /// Returns whether srun launched this step, unlike a batch, extern or interactive one.
    pub fn is_numbered(self) -> bool {
        self.0 <= 0xffff_fff0
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            StepId::BATCH => f.write_str("batch"),
            StepId(number) => number.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCOPE: &str = "0::/system.slice/n1_slurmstepd.scope";

    #[test]
    fn a_step_holds_its_own_tasks_under_each_naming() {
        let v1 = "7:memory:/x\n6:freezer:/slurm_n1/uid_5/job_9";
        let cases = [
            (v1.into(), format!("{v1}/step_1"), format!("{v1}/step_10")),
            (
                v1.into(),
                format!("{v1}/step_1+1"),
                "5:devices:/slurm_n1/uid_5/job_9/step_1".into(),
            ),
            (
                format!("{SCOPE}/job_9/step_1/slurm"),
                format!("{SCOPE}/job_9/step_1/user/task_0"),
                format!("{SCOPE}/job_9"),
            ),
            (
                format!("{SCOPE}/sEKNKTV3WPV500/step_1/slurm"),
                format!("{SCOPE}/sEKNKTV3WPV500/step_1/user/task_special"),
                "0::/user.slice/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_1".into(),
            ),
        ];
        for (slurmstepd, inside, outside) in cases {
            let cgroup = StepCgroup::of_slurmstepd(&slurmstepd, StepId(1)).unwrap();
            assert!(
                cgroup.holds(&inside) && !cgroup.holds(&outside),
                "{cgroup:?}"
            );
        }
    }

    #[test]
    fn without_cgroup_tracking_there_is_none() {
        for text in [
            "0::/system.slice/slurmd.service",
            "0::/slurm",
            "6:freezer:/\n0::/",
        ] {
            assert_eq!(StepCgroup::of_slurmstepd(text, StepId(0)), None);
        }
    }
}
