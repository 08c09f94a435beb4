//! Derives the program's environment from the user's, and from what the profiler has changed in the
//! shim's.

use slurm_nsys_job::injection::Change;
use slurm_nsys_node::nsys::environment::get;
use slurm_nsys_node::nsys::environment::{PRELOAD, Variables};
use std::ffi::{OsStr, OsString};

/// Takes the library that nsys was `given` out of what it passes on.
pub fn without_our_preload(given: &Variables, mut seen: Variables) -> Variables {
    let Some(ours) = get(given, OsStr::new(PRELOAD)) else {
        return seen;
    };
    for (_, value) in seen.iter_mut().filter(|(name, _)| name == PRELOAD) {
        let others = std::env::split_paths(value).filter(|entry| entry.as_os_str() != ours);
        *value = std::env::join_paths(others).unwrap_or_default();
    }
    seen.retain(|(name, value)| name != PRELOAD || !value.is_empty());
    seen
}

/// Returns what nsys has changed between the environment it was `given` and the one the shim has
/// `seen`, as changes to the user's.
pub fn injected(user: &Variables, given: &Variables, seen: &Variables) -> Vec<Change> {
    // A wrapper script around nsys sets these by being a shell.
    let from_a_shell = |name: &OsString| {
        ["_", "SHLVL", "PWD", "OLDPWD"]
            .iter()
            .any(|own| name == own)
    };
    let changed = seen
        .iter()
        .filter(|(name, value)| get(given, name) != Some(value) && !from_a_shell(name));
    changed
        .map(|(name, value)| {
            let before = get(user, name).cloned();
            let after = match &before {
                // The user's libraries go first, as sanitizers and allocators must.
                Some(own) if name == PRELOAD && !own.is_empty() => {
                    [own.as_os_str(), value].join(OsStr::new(":"))
                }
                _ => value.clone(),
            };
            Change {
                name: name.clone(),
                before,
                after,
            }
        })
        .collect()
}

/// Returns `NAME=value` entries in the user's order, with new ones at the end.
pub fn for_program(user: &Variables, changes: &[Change]) -> Vec<OsString> {
    let own = user.iter().map(|(name, value)| {
        (
            name,
            changes
                .iter()
                .find(|change| change.name == *name)
                .map_or(value, |change| &change.after),
        )
    });
    let new = changes
        .iter()
        .filter(|change| change.before.is_none())
        .map(|change| (&change.name, &change.after));
    own.chain(new)
        .map(|(name, value)| [name.as_os_str(), value].join(OsStr::new("=")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_node::nsys::environment::for_nsys;
    use std::path::Path;

    #[test]
    fn the_program_gets_the_users_variables_and_those_of_nsys_but_none_of_ours() {
        let pair = |(name, value): (&str, &str)| (OsString::from(name), OsString::from(value));
        let user = [("Z", "1"), ("TMPDIR", "/mine"), ("LD_PRELOAD", "u.so")]
            .map(pair)
            .to_vec();
        let given = for_nsys(&user, Path::new("/scratch"));
        let added = [("LD_PRELOAD", "n.so"), ("NSYS_X", "2"), ("SHLVL", "1")].map(pair);
        let seen = [given.clone(), added.to_vec()].concat();
        assert_eq!(
            for_program(&user, &injected(&user, &given, &seen)),
            ["Z=1", "TMPDIR=/mine", "LD_PRELOAD=u.so:n.so", "NSYS_X=2"]
        );
    }
}
