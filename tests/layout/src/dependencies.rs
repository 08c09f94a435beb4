//! Checks which crates each of our crates depends on, directly or not.

use crate::workspace::crates_of;
use anyhow::Result;
use std::collections::BTreeSet;

const PREFIX: &str = "slurm-nsys-";
const HELPERS_CRATES: &str = "helper/allowed-crates.txt";

/// The crates that serve only the analysis and the command line.
const LOGIN_NODE: &[&str] = &["clap", "rusqlite"];

/// Each row holds one of our crates, the others of ours that it may depend on, and the outside
/// crates that it must not depend on.
const RULES: &[(&str, &[&str], &[&str])] = &[
    ("protocol", &[], LOGIN_NODE),
    ("policy", &["protocol"], LOGIN_NODE),
    (
        "helper",
        &["protocol", "policy"],
        &["clap", "rusqlite", "shlex"],
    ),
    ("preload", &["protocol"], &["clap", "rusqlite", "toml"]),
    ("job", &["protocol"], LOGIN_NODE),
    ("plugin", &["protocol", "policy", "job"], LOGIN_NODE),
    ("node", &["protocol", "policy", "job"], LOGIN_NODE),
    ("guard", &[], LOGIN_NODE),
    (
        "runner",
        &["protocol", "policy", "job", "node", "guard"],
        LOGIN_NODE,
    ),
    (
        "analysis",
        &["protocol", "policy", "job", "node"],
        &["clap"],
    ),
    (
        "cli",
        &["protocol", "policy", "job", "node", "analysis"],
        &[],
    ),
];

pub fn check() -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for (name, allowed, forbidden) in RULES {
        let package = format!("{PREFIX}{name}");
        for dependency in crates_of(&package)? {
            let is_allowed = match dependency.strip_prefix(PREFIX) {
                Some(ours) => ours == *name || allowed.contains(&ours),
                None => !forbidden.contains(&dependency.as_str()),
            };
            if !is_allowed {
                problems.push(format!(
                    "{package} must not depend on {dependency}. To see why it does, run: cargo \
                     tree -p {package} -i {dependency}"
                ));
            }
        }
    }
    problems.extend(check_helper()?);
    Ok(problems)
}

/// Every crate of the helper runs as root, so each must have been reviewed and listed.
fn check_helper() -> Result<Vec<String>> {
    let text = std::fs::read_to_string(HELPERS_CRATES)?;
    let listed: BTreeSet<String> = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(String::from)
        .collect();
    let used = crates_of("slurm-nsys-helper")?;
    let new = used.difference(&listed).map(|name| {
        format!("the helper now uses {name}. Review it before you add it to {HELPERS_CRATES}.")
    });
    let unused = listed
        .difference(&used)
        .map(|name| format!("the helper no longer uses {name}. Remove it from {HELPERS_CRATES}."));
    Ok(new.chain(unused).collect())
}
