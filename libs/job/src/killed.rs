//! Explains a step whose tasks died of SIGKILL, from what their runners had recorded by then.
//!
//! srun prints the line. If Slurm has killed the whole batch job, and srun with it, the sweeper
//! appends the line to the job's output instead.

use crate::manifest::{Interruption, Manifest, Stage};
use crate::notice::{Code, Notice};

/// Inside a batch job, srun passes the path of its stderr to its tasks' hooks in this variable.
pub const OUTPUT_VARIABLE: &str = "SLURM_NSYS_JOB_OUTPUT";

pub fn notice(rank: &Manifest) -> Notice {
    let (why, fix) = match rank.interruption {
        Some(Interruption::Suspended) => (
            " while it was suspended, as scancel does to a suspended job.",
            "To get a report, have the job resumed before you cancel it.",
        ),
        Some(Interruption::Terminated) => (
            " after SIGTERM, probably at the end of KillWait.",
            "To get a report, run slurm-nsys stop first, or capture less with --nsys-max-size.",
        ),
        None if rank.stage == Stage::Saving => (
            " after its program had ended, while nsys saved the capture.",
            "Let the step end by itself, or shorten that wait with --nsys-convert=later.",
        ),
        None if rank.has_pmi => (
            " without warning. In an MPI job the likely cause is MPI_Abort; scancel JOB.STEP and a \
             double Ctrl-C do the same.",
            "To get a report, close the window before then, with --nsys-capture=time:0-SECONDS or \
             slurm-nsys stop.",
        ),
        None => (
            " without warning. The usual causes are scancel JOB.STEP, a double Ctrl-C, and srun's \
             --wait.",
            "To get a report, run slurm-nsys stop first, or end the step with scancel \
             --signal=TERM.",
        ),
    };
    Notice::new(
        Code::TaskKilled,
        format!("the task was killed by SIGKILL{why}"),
        fix,
    )
}

/// Only srun can know this cause.
pub fn by_wait() -> Notice {
    Notice::new(
        Code::TaskKilled,
        "the task was killed by SIGKILL, as its program still ran when srun's --wait ran out.",
        "To get a report, pass a longer --wait, or --wait=0 for no limit.",
    )
}

/// Returns the line for the whole step, given one of its killed ranks.
pub fn line(rank: &Manifest, why: &Notice) -> String {
    format!(
        "step {}.{} has ranks without a finished report. Rank {} on {}: {}",
        rank.job, rank.step, rank.rank, rank.node, why
    )
}

/// Returns whether the kill has probably hit the whole job, and not only this step.
pub fn ends_the_job(rank: &Manifest) -> bool {
    rank.interruption.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_what_the_runner_saw_and_nobody_is_told_to_cancel_the_job() {
        let cases = [
            (Some(Interruption::Suspended), Stage::Running, "suspended"),
            (Some(Interruption::Terminated), Stage::Saving, "KillWait"),
            (None, Stage::Saving, "had ended"),
            (None, Stage::Running, "MPI_Abort"),
        ];
        for (interruption, stage, cause) in cases {
            let notice = notice(&Manifest {
                interruption,
                stage,
                has_pmi: true,
                ..Manifest::default()
            });
            assert!(
                notice.cause.contains(cause) && !notice.fix.contains("scancel JOB"),
                "{notice}"
            );
        }
    }
}
