//! Builds the files that a cluster gets on top of its root file system. This runs as the caller.

use crate::{Options, cache, files, gpus, process, vm};
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn fill(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    add_product(options, tree, staged)?;
    if options.no_slurm {
        add_srun_stand_in(options, tree, staged)?;
    }
    if options.gpus.is_some() {
        gpus::stage(options, tree, staged)?;
    }
    if options.vm {
        vm::stage(options, tree, staged)?;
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

/// Starts a command in the tree, with the tools that build for the cluster's machine.
fn build_tool(options: &Options, tree: &Path, name: &str) -> Command {
    let mut command = if options.arm {
        let mut command = Command::new(tree.join("tests/arm"));
        command.arg(name);
        command
    } else {
        Command::new(name)
    };
    command.current_dir(tree);
    command
}

/// Builds a part of the workspace, and returns the directory that holds `debug` and `release`.
pub fn cargo_build(options: &Options, tree: &Path, arguments: &[&str]) -> Result<PathBuf> {
    let target = options.arm.then_some("aarch64-unknown-linux-gnu");
    process::run(
        build_tool(options, tree, "cargo")
            .args(["build", "--quiet", "--locked", "--target-dir=target"])
            .args(target.map(|target| format!("--target={target}")))
            .args(arguments),
    )?;
    Ok(tree.join("target").join(target.unwrap_or_default()))
}

/// Copies the install that tests.mk keeps for this Slurm release, after bringing it up to date.
fn add_product(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    let name = format!(
        "{}{}",
        options.slurm,
        if options.arm { "-aarch64" } else { "" }
    );
    let installed = format!("target/installed/{name}");
    let _lock = cache::lock(&tree.join(format!("target/install-{name}.lock")))?;
    process::run(
        build_tool(options, tree, "make")
            .args(["--silent", "--no-print-directory"])
            .arg(format!("{installed}.stamp"))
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
fn add_srun_stand_in(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    let built = cargo_build(options, tree, &["--workspace", "--bin=gpu-kit"])?;
    fs::copy(built.join("debug/gpu-kit"), staged.join("gpu-kit"))?;
    let bin = staged.join("usr/local/bin");
    fs::create_dir_all(&bin)?;
    Ok(symlink("/gpu-kit", bin.join("srun"))?)
}
