//! `--gpus`: installs the doubles of tests/doubles.

use crate::files::folder;
use crate::{Options, mounts, stage};
use anyhow::Result;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

/// As the caller: builds them into the staged tree.
pub fn stage(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    let arguments = ["--release", "-p", "slurm-nsys-doubles"];
    let built = stage::cargo_build(options, tree, &arguments)?.join("release");
    let machine = if options.arm { "aarch64" } else { "x86_64" };
    let libraries = format!("usr/lib/{machine}-linux-gnu");
    // The chain of links that Debian's driver has.
    let (current, alternative) = (
        format!("{libraries}/nvidia/current"),
        "etc/alternatives/nvidia--libnvidia-ml.so.1",
    );
    for path in [&current, "etc/alternatives"] {
        fs::create_dir_all(staged.join(path))?;
    }
    let library = format!("{current}/libnvidia-ml.so.570.148.08");
    let commands = if options.vm {
        &["usr/bin/dcgmi"][..]
    } else {
        &["usr/bin/dcgmi", "usr/bin/systemctl"]
    };
    for (source, target) in commands
        .iter()
        .map(|path| ("command-double", *path))
        .chain([("libnvml_double.so", &*library)])
    {
        fs::copy(built.join(source), staged.join(target))?;
    }
    symlink(
        "libnvidia-ml.so.570.148.08",
        staged.join(&current).join("libnvidia-ml.so.1"),
    )?;
    symlink(
        format!("/{current}/libnvidia-ml.so.1"),
        staged.join(alternative),
    )?;
    Ok(symlink(
        format!("/{alternative}"),
        staged.join(libraries).join("libnvidia-ml.so.1"),
    )?)
}

/// Persistence mode is off, DCGM and its exporter run, and the driver allows profiling.
pub fn create(node: &str, model: &str) -> Result<()> {
    let state = Path::new("/nodes").join(node).join("gpu");
    for name in ["changed", "faults", "seen", "units", "driver/nvidia"] {
        folder(state.join(name), 0o755)?;
    }
    let files = [
        ("model", model),
        ("calls", ""),
        ("units/nvidia-persistenced.service", "inactive"),
        ("units/nvidia-dcgm-exporter.service", "active 1"),
        (
            "driver/nvidia/params",
            "ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 0\n",
        ),
        (
            "driver/nvidia/version",
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.148.08\n",
        ),
    ];
    if node == "n1" {
        // The helper calls dcgmi only while root listens on DCGM's port. The nodes share one network.
        std::mem::forget(std::net::TcpListener::bind(("0.0.0.0", 5555))?);
    }
    for (name, text) in files {
        fs::write(state.join(name), text)?;
    }
    Ok(())
}

/// Shows a host its GPUs, if it has any.
pub fn attach(host: &str) -> Result<()> {
    let state = Path::new("/nodes").join(host).join("gpu");
    if state.exists() {
        mounts::bind(&state, "/run/gpu-double")?;
        mounts::bind(state.join("driver"), "/proc/driver")?;
    }
    Ok(())
}
