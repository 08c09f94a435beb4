//! Checks the structure of slurm-nsys. `make lint` runs it from the top of the source tree.
//!
//! - [`dependencies`] checks that dependencies between crates point one way, and that the helper
//!   links only reviewed crates.
//! - [`circles`] checks that no modules of a crate import each other in a circle.
//! - [`root_code`] counts the code that runs as root against the limits in SECURITY.md.
//!
//! Each check returns its problems, so one run reports all of them.

mod circles;
mod dependencies;
mod modules;
mod root_code;
mod source;
mod workspace;

use anyhow::Result;
use std::path::Path;
use std::process::ExitCode;

fn main() -> Result<ExitCode> {
    let mut problems = dependencies::check()?;
    for root in workspace::product_roots()? {
        problems.extend(circles::check(&root)?);
    }
    problems.extend(root_code::check(Path::new("."))?);
    problems.extend(root_code::check_unsafe()?);
    for problem in &problems {
        eprintln!("error: {problem}");
    }
    Ok(ExitCode::from(u8::from(!problems.is_empty())))
}
