//! People reach for sudo to profile, and lose their environment on the way.

use super::caller::Caller;
use super::files::{of_process, status_field};
use super::finding::{Check, Finding, State, Who};
use std::env;

/// Each names the environment in which the user's program would run.
const ENVIRONMENTS: [(&str, &str); 2] = [("CONDA_PREFIX", "conda"), ("VIRTUAL_ENV", "Python")];
/// How far above this process sudo is looked for.
const MAX_ANCESTORS: usize = 8;

pub fn check(caller: &Caller) -> Option<Finding> {
    let user = env::var("SUDO_USER")
        .ok()
        .filter(|user| caller.is_root && !["", "root"].contains(&user.as_str()))?;
    // The shell's own file lacks what `conda activate` set, but sudo was started with all of that.
    let parent = |pid: &String| status_field(&of_process(pid, "status"), "PPid").map(String::from);
    let ancestors = std::iter::successors(parent(&"self".into()), parent).take(MAX_ANCESTORS);
    let before: Vec<String> = ancestors.map(|pid| of_process(pid, "environ")).collect();
    Some(judge(
        &user,
        &before.join("\0"),
        &env::var("PATH").unwrap_or_default(),
    ))
}

/// `before` holds the variables from before sudo. Even `sudo -E` replaces the PATH, so that is what
/// tells.
fn judge(user: &str, before: &str, path: &str) -> Finding {
    let lost = ENVIRONMENTS.iter().find_map(|(name, kind)| {
        let prefix = before
            .split('\0')
            .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
        let is_kept = env::split_paths(path).any(|folder| folder.starts_with(prefix));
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
