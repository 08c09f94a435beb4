//! Builds the files that a cluster gets on top of its root file system. This runs as the caller.

use crate::{Options, cache, files, gpus, process, vm};
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

pub fn fill(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    add_product(&options.slurm, tree, staged)?;
    if options.no_slurm {
        add_srun_stand_in(tree, staged)?;
    }
    if options.gpus.is_some() {
        gpus::stage(options, tree, staged)?;
    }
    if options.vm {
        vm::stage(staged)?;
    }
    if let Some(policy) = &options.policy {
        let text = fs::read(policy).with_context(|| format!("cannot read {}", policy.display()))?;
        fs::write(staged.join("etc/slurm-nsys/policy.toml"), text)?;
    }
    if let Some(packages) = &options.packages {
        fs::create_dir(staged.join("opt"))?;
        process::run(
            Command::new("cp")
                .arg("-rTL")
                .arg(packages)
                .arg(staged.join("opt/packages")),
        )?;
    }
    if let Some(program) = options.command.first().filter(|_| options.carry) {
        fs::copy(program, staged.join(files::CARRIED))
            .with_context(|| format!("cannot copy {program:?}"))?;
    }
    Ok(())
}

/// Builds a part of the workspace into the tree's `target` directory.
pub fn cargo_build(tree: &Path, arguments: &[&str]) -> Result<()> {
    process::run(
        Command::new("cargo")
            .args(["build", "--quiet", "--locked", "--target-dir=target"])
            .args(arguments)
            .current_dir(tree),
    )
}

/// Copies the install that tests.mk keeps for this Slurm release, after bringing it up to date.
fn add_product(slurm: &str, tree: &Path, staged: &Path) -> Result<()> {
    let installed = format!("target/installed/{slurm}");
    let _lock = cache::lock(&tree.join(format!("target/install-{slurm}.lock")))?;
    process::run(
        Command::new("make")
            .args(["--silent", "--no-print-directory"])
            .arg(format!("{installed}.stamp"))
            .current_dir(tree)
            .env_remove("MAKEFLAGS"),
    )?;
    process::run(
        Command::new("cp")
            .arg("-a")
            .args(["etc", "usr"].map(|top| tree.join(&installed).join(top)))
            .arg(staged),
    )
}

/// The GPU kit's program acts as `srun` when it has that name. It looks for `usr/libexec` beside
/// itself, so it goes into the root directory.
fn add_srun_stand_in(tree: &Path, staged: &Path) -> Result<()> {
    cargo_build(tree, &["--workspace", "--bin=gpu-kit"])?;
    fs::copy(tree.join("target/debug/gpu-kit"), staged.join("gpu-kit"))?;
    let bin = staged.join("usr/local/bin");
    fs::create_dir_all(&bin)?;
    Ok(symlink("/gpu-kit", bin.join("srun"))?)
}
