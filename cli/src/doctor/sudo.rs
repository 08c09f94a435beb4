//! Checks whether the doctor runs under sudo. People reach for sudo to profile, and lose their
//! environment on the way.

use super::caller::Caller;
use super::finding::{Check, Finding, State, Who};
use super::processes::{process_file, status_field};
use std::env;

/// Each of these variables names an environment in which the user's program would run.
const ENVIRONMENTS: [(&str, &str); 2] = [("CONDA_PREFIX", "conda"), ("VIRTUAL_ENV", "Python")];
/// sudo is looked for among this many ancestors of this process.
const MAX_ANCESTORS: usize = 8;

pub fn check(caller: &Caller) -> Option<Finding> {
    let user = env::var("SUDO_USER")
        .ok()
        .filter(|user| caller.is_root && !["", "root"].contains(&user.as_str()))?;
    // The `environ` file of the user's shell lacks what `conda activate` has set since the shell
    // started, but that of sudo has it all.
    let parent =
        |pid: &String| status_field(&process_file(pid, "status"), "PPid").map(String::from);
    let ancestors = std::iter::successors(parent(&"self".into()), parent).take(MAX_ANCESTORS);
    let before: Vec<String> = ancestors.map(|pid| process_file(pid, "environ")).collect();
    Some(judge(
        &user,
        &before.join("\0"),
        &env::var("PATH").unwrap_or_default(),
    ))
}

/// Judges what sudo has dropped. `before` holds the variables from before sudo. Even `sudo -E`
/// replaces PATH, so an environment counts as lost if PATH no longer leads into it.
fn judge(user: &str, before: &str, path: &str) -> Finding {
    let lost = ENVIRONMENTS.iter().find_map(|(name, kind)| {
        let prefix = before
            .split('\0')
            .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
        let is_kept = env::split_paths(path).any(|directory| directory.starts_with(prefix));
        (!is_kept).then(|| format!("sudo has dropped the {kind} environment {prefix}"))
    });
    let state = State::problem_if(lost.is_some());
    let loss = lost.unwrap_or("sudo drops a user's PATH, modules and conda environment".into());
    Check::Sudo
        .is(
            state,
            format!("{loss}, and is not needed: a profile runs as you, in your environment."),
        )
        .fix(
            Who::User,
            format!("As {user}, with no sudo, run: srun --nsys PROGRAM"),
        )
}
