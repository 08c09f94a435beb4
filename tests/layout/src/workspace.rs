//! Asks cargo about the workspace.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};

#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

fn cargo(arguments: &str) -> Result<String> {
    let output = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(arguments.split(' '))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo {arguments} failed");
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the root file of each library and program outside `tests/`.
pub fn product_roots() -> Result<Vec<PathBuf>> {
    let metadata: Metadata =
        serde_json::from_str(&cargo("metadata --locked --no-deps --format-version=1")?)?;
    let mut roots = Vec::new();
    for target in metadata
        .packages
        .iter()
        .flat_map(|package| &package.targets)
    {
        let path = target.src_path.strip_prefix(&metadata.workspace_root)?;
        if !path.starts_with("tests") && target.kind != ["test"] {
            roots.push(path.into());
        }
    }
    Ok(roots)
}

/// Returns every crate that is linked into a package or runs while it is built, including itself.
pub fn crates_of(package: &str) -> Result<BTreeSet<String>> {
    let tree = cargo(&format!(
        "tree --locked --package={package} --edges=normal,build --prefix=none"
    ))?;
    let names = tree.lines().filter_map(|line| line.split(' ').next());
    Ok(names.map(String::from).collect())
}
