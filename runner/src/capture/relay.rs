//! The role of `task` that `slurm-nsys start` and `stop` run on each node of the job.
//!
//! It passes the command to the runners on that node, and prints their answers as lines of JSON.

use crate::program::state::raise_limits_for_nsys;
use slurm_nsys_node::control::{self, Answer, ControlCommand, Question, READY, WINDOW_FLAG};
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A runner answers a stop command only when its report is written, which can take this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

fn print(line: &str) {
    let _ = io::stdout().write_all(format!("{line}\n").as_bytes());
}

/// Prints a runner's next answer, and returns whether the runner has obeyed.
fn pass_on(runner: &mut BufReader<UnixStream>, timeout: Duration) -> bool {
    let timed = runner.get_ref().set_read_timeout(Some(timeout));
    let answer = timed.and_then(|()| control::receive_next(runner));
    let answer = answer.unwrap_or_else(|_| Answer {
        problem: Some(
            "a rank ended or hung before it answered. Its job's output says more.".into(),
        ),
        ..Answer::default()
    });
    print(&serde_json::json!(answer).to_string());
    answer.problem.is_none()
}

/// The words are the command, the job, and optionally a window's length and the step. Returns `None`
/// if they are not.
pub fn run(words: &[&str]) -> Option<()> {
    let [command, job, rest @ ..] = words else {
        return None;
    };
    let window: Option<u32> = rest
        .first()
        .and_then(|word| word.strip_prefix(WINDOW_FLAG)?.parse().ok());
    let (job, step) = (
        job.parse().ok()?,
        rest.get(usize::from(window.is_some())).copied(),
    );
    let node = std::env::var("SLURMD_NODENAME").ok()?;
    raise_limits_for_nsys();
    let question = match window {
        Some(seconds) => {
            print(READY);
            io::stdin().lines().next()?.ok()?;
            Question::Window { seconds }
        }
        None if *command == "start" => Question::Command(ControlCommand::Start),
        None => Question::Command(ControlCommand::Stop),
    };
    // All runners get the command before any is awaited, so that they work at the same time.
    let mut asked: Vec<_> = control::runners(&node, job, step)
        .filter(|runner| control::send(runner, &question).is_ok())
        .map(BufReader::new)
        .collect();
    asked.retain_mut(|runner| pass_on(runner, ANSWER_TIMEOUT));
    if let Some(seconds) = window {
        print(READY);
        for runner in &mut asked {
            pass_on(runner, ANSWER_TIMEOUT + Duration::from_secs(seconds.into()));
        }
    }
    Some(())
}
