//! `slurm-nsys start` and `stop` open and close the capture of a running job.
//!
//! A short step of that job carries the command to each of its nodes. There, a relay passes it to
//! the runners, and prints their answers as lines of JSON.

use super::relays::{Relays, stderr_of};
use crate::install_paths;
use crate::stdout;
use anyhow::{Context, Result, bail, ensure};
use slurm_nsys_node::control::{Answer, ControlCommand, RELAY_FLAG, WINDOW_FLAG};
use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;
use std::env;
use std::process::{Command, ExitCode, Stdio};

/// A job, or one step of it, as the user wrote it.
#[derive(Clone)]
pub struct Target {
    job: String,
    step: Option<String>,
}

impl std::str::FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Target, String> {
        let (job, step) = text
            .trim()
            .split_once('.')
            .map_or((text.trim(), None), |(job, step)| (job, Some(step)));
        let is_job = job
            .splitn(2, ['_', '+'])
            .all(|part| part.parse::<u32>().is_ok() && !part.starts_with('+'));
        let step = step.map(|step| {
            step.parse::<u32>()
                .map_or(step.to_ascii_lowercase(), |number| number.to_string())
        });
        if !is_job
            || step
                .as_ref()
                .is_some_and(|step| step != "batch" && step.parse::<u32>().is_err())
        {
            return Err(
                "write a job or a step as squeue shows it, such as 123, 123.0, 123_4 or \
                 123.batch"
                    .into(),
            );
        }
        Ok(Target {
            job: job.into(),
            step,
        })
    }
}

pub fn window(text: &str) -> Result<Seconds, String> {
    match text.parse()? {
        Seconds(0) => Err("a window must last a second or more".into()),
        length => Ok(length),
    }
}

/// Prepares a command of Slurm, without the options that a surrounding job or the user's shell has
/// left in the environment.
fn slurm_command(name: &str) -> Command {
    let mut command = Command::new(name);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        let is_an_option = ["SLURM_", "_SLURM_", "SRUN_", "SQUEUE_"]
            .iter()
            .any(|start| text.starts_with(start));
        if is_an_option && !["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"].contains(&&*text) {
            command.env_remove(&name);
        }
    }
    // If this runs inside a profiled program, srun must not be traced. `nsys stop` would wait for
    // it, while it waits for `nsys stop`.
    command.env_remove("LD_PRELOAD").stdin(Stdio::null());
    command
}

/// One allocation of a job. A job array and a heterogeneous job have several.
struct Part {
    id: String,
    nodes: usize,
    /// The options that make srun choose this allocation, and start one task on each of its nodes.
    options: Vec<String>,
}

impl Part {
    fn new(id: &str, name: &str, nodes: &str) -> Part {
        let mut options = match name.split_once('+') {
            Some((leader, group)) => {
                vec![format!("--jobid={leader}"), format!("--het-group={group}")]
            }
            None => vec![format!("--jobid={id}")],
        };
        options.extend([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
        Part {
            id: id.into(),
            nodes: nodes.parse().unwrap_or(1),
            options,
        }
    }
}

fn running_parts(job: &str) -> Result<Vec<Part>> {
    let squeue = slurm_command("squeue")
        .args([
            "--all",
            "--noheader",
            "--format=%A %i %U %T %D",
            "--jobs",
            job,
        ])
        .output();
    let squeue = squeue.context("cannot run squeue. Put Slurm's commands on PATH")?;
    ensure!(
        squeue.status.success(),
        "cannot find job {job} ({}). squeue --me lists yours.",
        stderr_of(&squeue)
    );
    let (mut parts, mut state) = (Vec::new(), "over".to_owned());
    for line in String::from_utf8_lossy(&squeue.stdout).lines() {
        let [id, name, uid, own_state, nodes] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        ensure!(
            uid == nix::unistd::getuid().to_string(),
            "job {job} is not yours. Only its owner can start or stop its capture."
        );
        state = own_state.to_lowercase();
        parts.extend((state == "running").then(|| Part::new(id, name, nodes)));
    }
    ensure!(!parts.is_empty(), "job {job} is {state}, not running.");
    Ok(parts)
}

/// Prepares the step that runs a relay with these words on each node of the part.
fn relay_step(part: &Part, words: &[String]) -> Result<Command> {
    let mut srun = slurm_command("srun");
    srun.args(&part.options);
    srun.args([
        "--overlap",
        "--ntasks-per-node=1",
        "--cpus-per-task=1",
        "--cpu-bind=none",
        "--gres=none",
        "--mpi=none",
        "--export=NONE",
        "--chdir=/",
        "--immediate=60",
        "--wait=0",
        "--quiet",
        "--job-name=slurm-nsys",
    ]);
    srun.arg(install_paths::libexec()?.join("task"))
        .arg(RELAY_FLAG)
        .args(words);
    Ok(srun)
}

/// With a `window`, the capture is closed again after that long.
pub fn run(command: ControlCommand, target: &Target, window: Option<Seconds>) -> Result<ExitCode> {
    let word = match command {
        ControlCommand::Start => "start",
        ControlCommand::Stop => "stop",
    };
    let parts = running_parts(&target.job)?;
    let step = |part: &Part| {
        let mut words = vec![word.into(), part.id.clone()];
        words.extend(window.map(|Seconds(length)| format!("{WINDOW_FLAG}{length}")));
        words.extend(target.step.clone());
        relay_step(part, &words)
    };
    let mut relays = Relays::start(parts.iter().map(step).collect::<Result<_>>()?)?;
    if let Some(Seconds(length)) = window {
        let nodes = parts.iter().map(|part| part.nodes).sum();
        relays.release_together(nodes);
        let open = relays.await_first_answers(nodes);
        if open > 0 {
            stdout::note(&format!(
                "Collecting on {} for {length} s. The window closes even if you end this command.",
                ranks(open)
            ));
        }
    }
    let (mut answers, mut problems) = relays.finish()?;
    if answers.is_empty() && problems.is_empty() {
        let step = target
            .step
            .as_ref()
            .map_or(String::new(), |step| format!(".{step}"));
        bail!(
            "no rank of {}{step} is being profiled now. squeue --steps lists the steps; they \
             need --nsys.",
            target.job
        );
    }
    answers.sort_by(|a, b| (&a.step, a.rank).cmp(&(&b.step, b.rank)));
    for path in answers.iter().flat_map(|answer| &answer.reports) {
        stdout::line(&clean(path, 4096))?;
    }
    let started = answers
        .iter()
        .filter(|answer| answer.problem.is_none())
        .count();
    if command == ControlCommand::Start && window.is_none() && started > 0 {
        stdout::line(&format!("Collecting on {}.", ranks(started)))?;
    }
    problems.extend(distinct_problems(&answers));
    for problem in &problems {
        stdout::note(&format!("slurm-nsys: {}", clean(problem, 1000)));
    }
    Ok(ExitCode::from(u8::from(!problems.is_empty())))
}

fn ranks(count: usize) -> String {
    format!("{count} rank{}", if count == 1 { "" } else { "s" })
}

/// Returns one line for each distinct problem of each step, with the number of ranks that have it.
fn distinct_problems(answers: &[Answer]) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for answer in answers {
        if let Some(problem) = &answer.problem {
            *counts.entry((&answer.step, problem)).or_default() += 1;
        }
    }
    let line = |((step, problem), count): ((&String, _), _)| match step.as_str() {
        "" => format!("{}: {problem}", ranks(count)),
        step => format!("step {step}, {}: {problem}", ranks(count)),
    };
    counts.into_iter().map(line).collect()
}
