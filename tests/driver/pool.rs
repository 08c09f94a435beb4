//! Runs jobs side by side, passes on their output line by line, and lists their results.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// The list of results repeats this many of a failed job's last lines.
const LAST_LINES: usize = 12;

pub struct Job {
    pub name: String,
    pub command: Command,
    /// The job sets up a cluster for a test binary. If it fails before that binary has started, it
    /// is run once more.
    pub has_set_up: bool,
}

struct Outcome {
    /// Each line of the job's output starts with this number.
    number: usize,
    name: String,
    passed: bool,
    time: Duration,
    failed_tests: Vec<String>,
    last_lines: VecDeque<String>,
    has_started_tests: bool,
}

/// Runs every job, even after a failure, and returns whether all of them passed.
pub fn run(jobs: Vec<Job>, at_once: usize) -> bool {
    let started = Instant::now();
    let outcomes = run_all(jobs, at_once);
    println!();
    for outcome in &outcomes {
        let result = if outcome.passed { "ok" } else { "FAILED" };
        let (number, seconds) = (outcome.number, outcome.time.as_secs());
        println!("{result:6} {seconds:5} s  [{number}] {}", outcome.name);
        for test in &outcome.failed_tests {
            println!("{:20}{test}", "");
        }
        if !outcome.passed && outcome.failed_tests.is_empty() {
            for line in &outcome.last_lines {
                println!("{:20}| {line}", "");
            }
        }
    }
    let passed = outcomes.iter().filter(|outcome| outcome.passed).count();
    let seconds = started.elapsed().as_secs();
    println!("{passed} of {} passed in {seconds} s.", outcomes.len());
    passed == outcomes.len()
}

fn run_all(jobs: Vec<Job>, at_once: usize) -> Vec<Outcome> {
    let queue = Mutex::new((1..).zip(jobs));
    let next = || queue.lock().unwrap().next();
    let outcomes = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some((number, mut job)) = next() {
                    let mut outcome = run_one(number, &mut job);
                    if job.has_set_up && !outcome.passed && !outcome.has_started_tests {
                        println!("[{number}] The cluster did not come up. Trying once more.");
                        outcome = run_one(number, &mut job);
                    }
                    outcomes.lock().unwrap().push(outcome);
                }
            });
        }
    });
    let mut outcomes = outcomes.into_inner().unwrap();
    outcomes.sort_by_key(|outcome| outcome.number);
    outcomes
}

fn run_one(number: usize, job: &mut Job) -> Outcome {
    println!("[{number}] {}", job.name);
    let started = Instant::now();
    let (mut failed_tests, mut last_lines) = (Vec::new(), VecDeque::new());
    let mut has_started_tests = false;
    let result = for_each_line(&mut job.command, |line| {
        println!("[{number}] {line}");
        failed_tests.extend(failed_test(line).map(String::from));
        has_started_tests |= line.starts_with("running ");
        last_lines.push_back(line.to_owned());
        last_lines.drain(..last_lines.len().saturating_sub(LAST_LINES));
    });
    let passed = result.unwrap_or_else(|error| {
        println!("[{number}] cannot run it: {error}");
        false
    });
    Outcome {
        number,
        name: job.name.clone(),
        passed,
        time: started.elapsed(),
        failed_tests,
        last_lines,
        has_started_tests,
    }
}

/// Runs the command with stdout and stderr joined, and returns whether it succeeded.
fn for_each_line(command: &mut Command, mut handle: impl FnMut(&str)) -> io::Result<bool> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null());
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // The command holds our copies of the write end, which would keep the pipe open.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    for line in BufReader::new(reader).split(b'\n') {
        handle(&String::from_utf8_lossy(&line?));
    }
    Ok(child.wait()?.success())
}

/// Finds the name in libtest's `test NAME ... FAILED`, also behind the prefix of a nested pool.
fn failed_test(line: &str) -> Option<&str> {
    line.strip_suffix(" ... FAILED")?.rsplit(' ').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(script: &str) -> Job {
        crate::shell_job(script.into())
    }

    #[test]
    fn a_failure_fails_the_run_and_stops_no_other_job() {
        let jobs = || {
            let mut missing = job("");
            missing.command = Command::new("/no/such/program");
            let failing = job("printf '[2] test a::b ... %s\\n' FAILED >&2; exit 101");
            vec![failing, missing, job("true")]
        };
        let outcomes = run_all(jobs(), 1);
        let passed: Vec<bool> = outcomes.iter().map(|outcome| outcome.passed).collect();
        assert_eq!(passed, [false, false, true]);
        assert_eq!(outcomes[0].failed_tests, ["a::b"]);
        assert!(!run(jobs(), 2));
    }

    #[test]
    fn a_failed_set_up_is_repeated_but_a_failed_test_is_not() {
        for (output, passes) in [("cluster: no", true), ("running 1 test", false)] {
            let directory = tempfile::tempdir().unwrap();
            let mut fails_once = job(&format!("echo {output}; ! mkdir tried"));
            fails_once.command.current_dir(&directory);
            fails_once.has_set_up = true;
            let outcome = run_all(vec![fails_once], 1).remove(0);
            assert_eq!((outcome.passed, &*outcome.last_lines[0]), (passes, output));
        }
    }

    #[test]
    fn jobs_run_side_by_side() {
        // Neither end of a FIFO opens until the other does.
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let end = |program| job(&format!("timeout -k 1 20 {program} '{}'", fifo.display()));
        assert!(run(vec![end("cat"), end("tee")], 2));
    }
}
