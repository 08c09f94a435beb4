//! The environment of nsys, and that of the program under it.

use crate::nsys::install::DEFAULT_PATH;
use slurm_nsys_policy::injection::Change;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub type Variables = Vec<(OsString, OsString)>;

pub const PRELOAD: &str = "LD_PRELOAD";

/// The settings of nsys's `config.ini`, with semicolons between them.
const DIRECTIVES: &str = "NSYS_CONFIG_DIRECTIVES";
/// nsys otherwise spends most of the time after a large capture on squeezing a file that it deletes
/// once it is converted. The report is the same.
const FAST_COMPRESSION: &str = "UseLZ4HighCompression=false";

pub fn get<'a>(variables: &'a Variables, name: &OsStr) -> Option<&'a OsString> {
    variables
        .iter()
        .find(|(own, _)| own == name)
        .map(|(_, value)| value)
}

/// The user's environment, with private scratch and without the user's preloads.
pub fn for_nsys(user: &Variables, scratch: &Path) -> Variables {
    let mut variables: BTreeMap<OsString, OsString> = user.iter().cloned().collect();
    variables.remove(OsStr::new(PRELOAD));
    variables.insert("TMPDIR".into(), scratch.into());
    variables
        .entry("HOME".into())
        .or_insert_with(|| scratch.into());
    variables
        .entry("PATH".into())
        .or_insert_with(|| DEFAULT_PATH.into());
    let directives = variables.entry(DIRECTIVES.into()).or_default();
    if !directives.to_string_lossy().contains("LZ4") {
        let separator = if directives.is_empty() { "" } else { ";" };
        *directives = [OsStr::new(FAST_COMPRESSION), directives].join(OsStr::new(separator));
    }
    variables.into_iter().collect()
}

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

/// What nsys changed between the environment it was `given` and the one the shim has `seen`,
/// as changes to the user's.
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
                // The user's go first: sanitizers and allocators must.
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

/// `NAME=value` entries in the user's order, with new ones at the end.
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

    #[test]
    fn the_users_own_directives_stay_and_may_choose_the_compression() {
        let given = |own: &str| {
            let variables = for_nsys(
                &vec![(DIRECTIVES.into(), own.into())],
                Path::new("/scratch"),
            );
            get(&variables, DIRECTIVES.as_ref()).cloned().unwrap()
        };
        let expected = [
            FAST_COMPRESSION,
            "UseLZ4HighCompression=false;A=1",
            "A=1;UseLZ4=false",
        ];
        assert_eq!(["", "A=1", "A=1;UseLZ4=false"].map(given), expected);
    }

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
