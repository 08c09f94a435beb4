//! Looks into the packages that `make packages` has built, and builds them from other sources.
//! It installs nothing: `packaged::` and `vm::deb` do that, in a cluster.

mod arm;
mod contents;
mod sources;

use std::process::Command;

/// Runs a script in the tree's root, and gives its stdout. `$PACKAGES` is the folder of the packages.
#[track_caller]
fn sh(script: &str) -> String {
    assert!(
        std::env::var_os("PACKAGES").is_some(),
        "run these tests with: make packages"
    );
    let work = tempfile::tempdir().unwrap();
    let mut bash = Command::new("timeout");
    bash.args(["-k", "5", "30m", "bash", "-euo", "pipefail", "-c", script])
        .env("WORK", work.path());
    // What cargo sets for a test would make the builds in here differ from the tree's.
    let of_cargo =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars().filter(|(name, _)| of_cargo(name) || name == "MAKEFLAGS") {
        bash.env_remove(name);
    }
    let output = bash
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "$ {script}\n{stdout}{stderr}");
    stdout
}
