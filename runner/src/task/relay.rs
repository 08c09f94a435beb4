//! What `slurm-nsys start` and `stop` run on each node of the job: passes the order to the
//! runners there, and prints their answers as lines of JSON.

use slurm_nsys_node::control::{self, Answer, ControlCommand, Question};
use std::io::Write;
use std::time::Duration;

/// A large capture takes long to write.
const PATIENCE: Duration = Duration::from_secs(2 * 3600);

/// The words are the order, the job, and maybe the step.
pub fn run(words: &[&str]) -> Option<()> {
    let order = if *words.first()? == "start" {
        ControlCommand::Start
    } else {
        ControlCommand::Stop
    };
    let (job, step) = (words.get(1)?.parse().ok()?, words.get(2).copied());
    let node = std::env::var("SLURMD_NODENAME").ok()?;
    super::state::make_room_for_nsys();
    // All get the order before any is awaited, so that they work at the same time.
    let asked = control::runners(&node, job, step)
        .filter(|runner| control::send(runner, &Question::Command(order)).is_ok());
    for runner in asked.collect::<Vec<_>>() {
        let answer = runner
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| control::receive(&runner));
        let problem =
            Some("a rank ended or hung before it answered. Its job's output says more.".into());
        let answer = answer.unwrap_or_else(|_| Answer {
            problem,
            ..Answer::default()
        });
        let _ = std::io::stdout().write_all(format!("{}\n", serde_json::json!(answer)).as_bytes());
    }
    Some(())
}
