//! Starts the srun of an analysis, passes on what it prints, and ends it cleanly.

use super::task::{DONE, TASK_COMMAND};
use crate::cleanup;
use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use slurm_nsys_node::{paths, sys};
use slurm_nsys_protocol::options::Opt;
use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufRead, BufReader, PipeReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, thread};

/// A new job gets at most this many tasks, unless the user gives its size.
const MAX_DEFAULT_TASKS: usize = 16;
/// Tasks get this many polls to clean up before srun is told to end them, and srun as many again.
const POLLS_TO_END: usize = 60;
const POLL: Duration = Duration::from_millis(50);

/// Where the command runs.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    OutsideJobs,
    InAJob,
    InAStep,
}

/// Returns srun's options: defaults, then the user's, and then those on which the step relies.
fn options(users: &[String], place: Place, items: usize, avoided: &[&str]) -> Vec<String> {
    let is_new_without = |starts: &[&str]| {
        let is_given = |option: &String| starts.iter().any(|start| option.starts_with(start));
        place == Place::OutsideJobs && !users.iter().any(is_given)
    };
    let mut options = vec!["--job-name=slurm-nsys".to_owned(), "--export=ALL".into()];
    if is_new_without(&["-n", "-N", "--ntasks", "--nodes"]) {
        options.push(format!("--ntasks={}", items.min(MAX_DEFAULT_TASKS)));
    }
    // With the user's own choice of nodes, this could leave a job that no nodes can run.
    if !avoided.is_empty() && is_new_without(&["-N", "-w", "-x", "--node", "--exclude"]) {
        options.push(format!("--exclude={}", avoided.join(",")));
    }
    // The step would otherwise wait for the CPUs of the shell that has started it.
    options.extend((place == Place::InAStep).then(|| "--overlap".into()));
    options.extend_from_slice(users);
    let needed = [
        "--input=all",
        "--output=all",
        "--error=all",
        "--kill-on-bad-exit=0",
        "--no-kill",
        "--wait=0",
        "--mpi=none",
        "--chdir=/",
    ];
    options.extend(needed.map(String::from));
    options
}

/// Of each step, so many distinct messages are passed on at once, and so many more from its end.
const FIRST_MESSAGES: usize = 8;
const LAST_MESSAGES: usize = 3;

pub enum Line {
    /// The outcome of the work at this place in the plan is stored.
    Done(usize),
    /// A message of srun or of a task.
    Message(String),
}

pub struct Srun {
    child: Arc<Mutex<Child>>,
    output: BufReader<PipeReader>,
}

fn locked(child: &Mutex<Child>) -> MutexGuard<'_, Child> {
    child.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the tasks end by themselves. SIGTERM withdraws a job that is still in the queue.
fn end(child: &Mutex<Child>) {
    let mut child = locked(child);
    child.stdin = None;
    let has_ended = |child: &mut Child| {
        (0..POLLS_TO_END).any(|_| {
            let is_running = matches!(child.try_wait(), Ok(None));
            if is_running {
                thread::sleep(POLL);
            }
            !is_running
        })
    };
    if !has_ended(&mut child) {
        let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
        has_ended(&mut child);
    }
}

impl Srun {
    /// Starts tasks for the plan in `directory`, which has so many `items` of the work `name`. A
    /// new job keeps off the `avoided` nodes if it can.
    pub fn start(
        users_options: &[String],
        name: &str,
        directory: &Path,
        items: usize,
        avoided: &[&str],
    ) -> Result<Srun> {
        let program = paths::on_path("srun")
            .context("--srun finds no srun. Put Slurm's commands on PATH, or leave --srun out.")?;
        let place = match ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(env::var_os) {
            [None, _] => Place::OutsideJobs,
            [Some(_), None] => Place::InAJob,
            [Some(_), Some(_)] => Place::InAStep,
        };
        let (output, writer) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(options(users_options, place, items, avoided));
        command
            .arg(env::current_exe()?)
            .args([TASK_COMMAND, name])
            .arg(directory);
        // A surrounding job passes its --nsys on in these. Unlike --nsys=off, removing them also
        // works where srun lacks the plugin.
        for opt in Opt::ALL {
            command
                .env_remove(opt.variable())
                .env_remove(opt.inherited_variable());
        }
        command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let start = move || sys::spawn_detached(&mut command, &[]).map(Mutex::new);
        Ok(Srun {
            child: cleanup::start_with_farewell(start, end).context("cannot run srun")?,
            output: BufReader::new(output),
        })
    }

    /// Passes on what srun prints until it ends. Returns whether somebody has cancelled the step.
    pub fn follow(self, mut take: impl FnMut(Line)) -> io::Result<bool> {
        let (mut said, mut last, mut is_cancelled) = (BTreeSet::new(), VecDeque::new(), false);
        for line in self.output.split(b'\n').map_while(Result::ok) {
            cleanup::halt_if_ending();
            let line = String::from_utf8_lossy(&line).into_owned();
            // Slurm gives a reason in capitals for a time limit, preemption and a failed node.
            is_cancelled |= line.contains("CANCELLED AT") && !line.contains("DUE TO");
            // `--label` puts the task's number in front.
            match line
                .split_once(DONE)
                .and_then(|(_, place)| place.trim().parse().ok())
            {
                Some(place) => take(Line::Done(place)),
                None if said.contains(&line) => {}
                None if said.len() < FIRST_MESSAGES => {
                    said.insert(line.clone());
                    take(Line::Message(line));
                }
                None => {
                    last.push_front(line);
                    last.truncate(LAST_MESSAGES);
                }
            }
        }
        cleanup::halt_if_ending();
        last.into_iter().rev().map(Line::Message).for_each(take);
        locked(&self.child).wait()?;
        Ok(is_cancelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_chosen_only_for_a_new_job_whose_size_the_user_leaves_open() {
        let sizes = |users: &str, place, items| {
            let users = Vec::from_iter(users.split_whitespace().map(String::from));
            let options = options(&users, place, items, &[]).into_iter();
            Vec::from_iter(options.filter(|option| option.starts_with("--ntasks=")))
        };
        assert_eq!(sizes("", Place::OutsideJobs, 3), ["--ntasks=3"]);
        assert_eq!(sizes("-p debug", Place::OutsideJobs, 900), ["--ntasks=16"]);
        for (users, place) in [
            ("-N2", Place::OutsideJobs),
            ("-n 64", Place::OutsideJobs),
            ("", Place::InAJob),
        ] {
            assert_eq!(sizes(users, place, 900), [""; 0], "{users}");
        }
    }

    #[test]
    fn a_new_job_avoids_broken_nodes_unless_the_user_has_chosen_its_nodes() {
        let avoids = |users: &str, place| {
            options(&[users.into()], place, 9, &["n1", "n2"]).contains(&"--exclude=n1,n2".into())
        };
        assert!(avoids("-n64", Place::OutsideJobs));
        assert!(!avoids("-N2", Place::OutsideJobs) && !avoids("-n64", Place::InAJob));
    }
}
