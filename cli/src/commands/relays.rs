//! Runs the steps that carry a start or stop command to a job's nodes, and collects the answers.

use anyhow::{Context, Result};
use slurm_nsys_node::control::{Answer, READY};
use slurm_nsys_protocol::text::clean;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

/// A node that is not ready by then does not keep the others waiting.
const READY_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Relays {
    steps: Vec<Child>,
    /// The lines that the relays of all steps print.
    lines: Receiver<Vec<u8>>,
    answers: Vec<Answer>,
}

pub fn stderr_of(output: &Output) -> String {
    clean(String::from_utf8_lossy(&output.stderr).trim(), 600)
}

impl Relays {
    pub fn start(commands: Vec<Command>) -> Result<Relays> {
        let (mut steps, (sender, lines)) = (Vec::new(), mpsc::channel());
        for mut srun in commands {
            srun.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            let mut step = srun.spawn().context("cannot run srun")?;
            let (stdout, sender) = (
                step.stdout.take().context("srun has no output")?,
                sender.clone(),
            );
            thread::Builder::new().spawn(move || {
                let mut lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
                lines.try_for_each(|line| sender.send(line))
            })?;
            steps.push(step);
        }
        Ok(Relays {
            steps,
            lines,
            answers: Vec::new(),
        })
    }

    /// Takes answers until the relays on so many nodes have said that they are ready.
    fn await_ready(&mut self, nodes: usize) {
        let (deadline, mut ready) = (Instant::now() + READY_TIMEOUT, 0);
        while ready < nodes
            && let Ok(line) = self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            ready += usize::from(line == READY.as_bytes());
            self.answers.extend(serde_json::from_slice(&line));
        }
    }

    /// Waits until the runners on so many nodes have answered, and counts those that have obeyed.
    pub fn await_first_answers(&mut self, nodes: usize) -> usize {
        self.await_ready(nodes);
        self.answers
            .iter()
            .filter(|answer| answer.problem.is_none())
            .count()
    }

    /// Waits until the relays on so many nodes are ready, and then tells all to go ahead. Slurm may
    /// take seconds to start them all, but passes on a line at once, and no clock need be right.
    pub fn release_together(&mut self, nodes: usize) {
        self.await_ready(nodes);
        for mut stdin in self.steps.iter_mut().filter_map(|step| step.stdin.take()) {
            let _ = stdin.write_all(b"go\n");
        }
    }

    /// Returns the runners' answers, and a sentence for each step that has failed.
    pub fn finish(self) -> Result<(Vec<Answer>, Vec<String>)> {
        let mut problems = Vec::new();
        for step in self.steps {
            let output = step.wait_with_output()?;
            if !output.status.success() {
                problems.push(format!(
                    "not all nodes were reached: {}",
                    stderr_of(&output)
                ));
            }
        }
        let lines = self.lines.into_iter();
        let answers = lines.filter_map(|line| serde_json::from_slice(&line).ok());
        Ok((self.answers.into_iter().chain(answers).collect(), problems))
    }
}
