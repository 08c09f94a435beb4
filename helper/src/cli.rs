//! Parses the command line. It contains no path, and everything in it is only the caller's claim.

use slurm_nsys_protocol::gpu;
use std::ffi::OsString;

pub const USAGE: &str = "\
usage: helper acquire TASK POSITION [CLAIM...] [GPU-UUID...]
                        in a step with --nsys: hold leases until the socket on stdin closes
       helper reap      as root: undo leases whose step is gone or whose time is up
       helper restore   as root: undo all leases
";

/// What the caller says that its task needs.
#[derive(Debug, Default, PartialEq)]
pub struct Claims {
    /// The task's index among the step's tasks on this node.
    pub task: u32,
    /// How many profiled ranks of the step come before this one. `max_ranks` limits it.
    pub position: u32,
    /// Whether the task wants persistence mode switched on.
    pub persistence: bool,
    /// Whether the task wants DCGM paused.
    pub dcgm: bool,
    /// Whether the task wants the GPUs' counters.
    pub counters: bool,
    /// Whether the task lacks the counters so far, so that pausing DCGM helps only along with them.
    pub closed: bool,
    /// Whether the task can reach GPUs that other jobs can use.
    pub shared: bool,
    /// Whether the task starts no nsys, and so has no use for a broker.
    pub no_nsys: bool,
    /// The UUIDs of the task's GPUs.
    pub gpus: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Acquire(Claims),
    Reap,
    Restore,
}

/// Returns `None` for a usage error. `arguments` starts with `argv[0]`, which is ignored.
pub fn parse(arguments: impl Iterator<Item = OsString>) -> Option<Action> {
    let words: Vec<String> = arguments
        .skip(1)
        .map(|word| word.into_string().ok())
        .collect::<Option<_>>()?;
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["reap"] => Some(Action::Reap),
        ["restore"] => Some(Action::Restore),
        ["acquire", task, position, ref rest @ ..] => {
            let mut claims = Claims {
                task: task.parse().ok()?,
                position: position.parse().ok()?,
                ..Claims::default()
            };
            for word in rest {
                match *word {
                    "persistence" => claims.persistence = true,
                    "dcgm" => claims.dcgm = true,
                    "counters" => claims.counters = true,
                    "closed" => claims.closed = true,
                    "shared" => claims.shared = true,
                    "no-nsys" => claims.no_nsys = true,
                    uuid if gpu::is_uuid(uuid) && claims.gpus.len() < gpu::MAX_GPUS => {
                        claims.gpus.push(uuid.into())
                    }
                    _ => return None,
                }
            }
            Some(Action::Acquire(claims))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Option<Action> {
        parse(line.split_whitespace().map(Into::into))
    }

    #[test]
    fn empty_argv_is_a_usage_error() {
        assert_eq!(
            [parse_line(""), parse_line("reap"), parse_line("x reap")],
            [None, None, Some(Action::Reap)]
        );
    }

    #[test]
    fn acquire_takes_only_numbers_known_words_and_uuids() {
        let claims = Claims {
            task: 3,
            dcgm: true,
            ..Claims::default()
        };
        assert_eq!(
            parse_line("x acquire 3 0 dcgm"),
            Some(Action::Acquire(claims))
        );
        let many = " GPU-00000000-0000-0000-0000-000000000000".repeat(gpu::MAX_GPUS + 1);
        for rest in ["", "-1", "0 GPU-../../etc", "0 --help", &format!("0{many}")] {
            assert_eq!(parse_line(&format!("x acquire 0 {rest}")), None);
        }
    }
}
