//! The role of `task` that `slurm-nsys start` and `stop` run on each node of the job.
//!
//! It passes the command to the runners on that node, and prints their answers as lines of JSON.

use crate::program::state::raise_limits_for_nsys;
use slurm_nsys_node::control::{self, Answer, ControlCommand, Question};
use std::io::Write;
use std::time::Duration;

/// A runner answers a stop command only when its report is written, which can take this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

/// The words are the command, the job, and optionally the step. Returns `None` if they are not.
pub fn run(words: &[&str]) -> Option<()> {
    let command = if *words.first()? == "start" {
        ControlCommand::Start
    } else {
        ControlCommand::Stop
    };
    let (job, step) = (words.get(1)?.parse().ok()?, words.get(2).copied());
    let node = std::env::var("SLURMD_NODENAME").ok()?;
    raise_limits_for_nsys();
    // All runners get the command before any is awaited, so that they work at the same time.
    let asked: Vec<_> = control::runners(&node, job, step)
        .filter(|runner| control::send(runner, &Question::Command(command)).is_ok())
        .collect();
    for runner in asked {
        let answer = runner
            .set_read_timeout(Some(ANSWER_TIMEOUT))
            .and_then(|()| control::receive(&runner));
        let answer = answer.unwrap_or_else(|_| Answer {
            problem: Some(
                "a rank ended or hung before it answered. Its job's output says more.".into(),
            ),
            ..Answer::default()
        });
        let _ = std::io::stdout().write_all(format!("{}\n", serde_json::json!(answer)).as_bytes());
    }
    Some(())
}
