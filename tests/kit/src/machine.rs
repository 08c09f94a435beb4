//! Finds what the kit needs on the machine: nsys, the driver's NVML, and an ordinary user.

use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;
/// Where NVIDIA's installers put nsys. Nsight Compute has one of its own.
const NSYS_PLACES: [&str; 5] = [
    "/opt/nvidia/nsight-systems*/*/target-linux-x64/nsys",
    "/usr/local/cuda*/nsight-systems*/target-linux-x64/nsys",
    "/opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys",
    "/usr/local/cuda*/nsight-compute*/host/target-linux-x64/nsys",
    "/opt/conda/nsight-compute*/host/target-linux-x64/nsys",
];
/// Where container images have the driver. Its `lib64` and `bin` are on their paths, which sudo resets.
pub const DRIVER_IN_IMAGES: &str = "/usr/local/nvidia";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    pub const ROOT: Account = Account { uid: 0, gid: 0 };

    pub fn of_sudo() -> Option<Account> {
        let id = |name| env::var(name).ok()?.parse().ok().filter(|id| *id != 0);
        Some(Account {
            uid: id("SUDO_UID")?,
            gid: id("SUDO_GID")?,
        })
    }

    /// The user who ran sudo, or else `nobody`. The kit adds no account to the machine.
    pub fn ordinary() -> Account {
        Account::of_sudo().unwrap_or(Account {
            uid: NOBODY,
            gid: NOBODY,
        })
    }
}

/// What a program prints, if it succeeds in time.
fn answer(program: impl AsRef<Path>, argument: &str) -> Option<String> {
    let mut command = Command::new("timeout");
    command
        .args(["-k", "1", "20"])
        .arg(program.as_ref())
        .arg(argument)
        .stdin(Stdio::null());
    let output = command
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The first nsys that works, and what it says of its version.
pub fn nsys(chosen: Option<&Path>) -> Result<(PathBuf, String)> {
    let works = |path: PathBuf| {
        Some((
            std::path::absolute(&path).ok()?,
            answer(&path, "--version")?,
        ))
    };
    if let Some(path) = chosen {
        return works(path.into())
            .with_context(|| format!("{} --version fails. Check --nsys", path.display()));
    }
    let on_path = folders("PATH")
        .into_iter()
        .map(|folder| folder.join("nsys"))
        .filter(|path| path.is_file());
    let newest_first = |place| {
        glob::glob(place)
            .into_iter()
            .flatten()
            .flatten()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
    };
    let mut candidates = on_path.chain(NSYS_PLACES.into_iter().flat_map(newest_first));
    candidates
        .find_map(works)
        .context("found no nsys on PATH or in NVIDIA's usual places. Name one with --nsys")
}

pub fn folders(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value)
        .filter(|folder| folder.is_absolute())
        .collect()
}

/// The driver's NVML, wherever the loader would find it.
pub fn nvml() -> Option<PathBuf> {
    let cache = answer("/sbin/ldconfig", "-p").unwrap_or_default();
    let cached = cache
        .lines()
        .filter(|line| line.contains("libnvidia-ml.so.1 (libc6,x86-64)"));
    let cached = cached.filter_map(|line| {
        Path::new(line.split_once("=> ")?.1)
            .parent()
            .map(PathBuf::from)
    });
    let folders = folders("LD_LIBRARY_PATH")
        .into_iter()
        .chain(cached)
        .chain([Path::new(DRIVER_IN_IMAGES).join("lib64")]);
    folders
        .map(|folder| folder.join("libnvidia-ml.so.1"))
        .find(|path| path.exists())
}

pub fn has_gpu() -> bool {
    let lists_one =
        |program: PathBuf| answer(program, "-L").is_some_and(|list| list.starts_with("GPU"));
    std::fs::read_dir("/proc/driver/nvidia/gpus").is_ok_and(|mut gpus| gpus.next().is_some())
        || lists_one("nvidia-smi".into())
        || lists_one(Path::new(DRIVER_IN_IMAGES).join("bin/nvidia-smi"))
}

/// The device file of the first GPU, unless the caller has chosen GPUs.
pub fn first_gpu_file() -> Option<PathBuf> {
    glob::glob("/dev/nvidia[0-9]*")
        .ok()?
        .flatten()
        .next()
        .filter(|_| env::var_os("CUDA_VISIBLE_DEVICES").is_none())
}
