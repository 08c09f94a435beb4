//! Checks that the policy file can be read and is valid.

use super::finding::{Check, Finding, State, Who};
use slurm_nsys_policy::file::{self, Policy};

/// Reads the installed policy, or returns `None` if there is no file.
pub fn read() -> Result<Option<Policy>, file::Error> {
    file::read_installed()?
        .as_deref()
        .map(Policy::parse)
        .transpose()
}

pub fn findings(read: &Result<bool, String>, warnings: &[String]) -> Vec<Finding> {
    let (check, path) = (Check::PolicyFile, file::PATH);
    let warning = |text: &String| {
        check
            .is(State::Warning, format!("{path}: {text}."))
            .fix(Who::Operator, "Correct that.")
    };
    match read {
        Err(error) => vec![
            check
                .is(
                    State::Problem,
                    format!(
                        "{path} is ignored, and grants nothing: {}.",
                        error.trim_end_matches('.')
                    ),
                )
                .fix(
                    Who::Operator,
                    "Correct it, and try it with: slurm-nsys policy check",
                ),
        ],
        Ok(_) if !warnings.is_empty() => warnings.iter().map(warning).collect(),
        Ok(true) => vec![check.ok(format!("{path} is valid"))],
        Ok(false) => vec![check.ok(format!("there is no {path}, so nothing is granted"))],
    }
}
