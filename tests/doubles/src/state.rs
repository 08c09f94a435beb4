//! A node's make-believe GPUs are files in one folder, which tests read and write. See docs/testing.md.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

pub const GPUS: usize = 8;

pub fn path(name: &str) -> PathBuf {
    PathBuf::from("/run/gpu-double").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name))
        .unwrap_or_default()
        .trim()
        .into()
}

pub fn set_flag(name: &str, on: bool) {
    let _ = if on {
        File::create(path(name)).map(drop)
    } else {
        fs::remove_file(path(name))
    };
}

pub fn status(field: &str) -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap_or_default()
        .trim()
        .into()
}

/// All that the caller passed on to us.
fn inheritance() -> String {
    let link = |path: PathBuf| {
        fs::read_link(path)
            .ok()
            .map(|target| target.display().to_string())
    };
    let open: Vec<PathBuf> = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
        .map(|fd| fd.path())
        .collect();
    let mut text: String = open
        .into_iter()
        .filter_map(link)
        .map(|target| format!("fd: {target}\n"))
        .collect();
    text.extend(std::env::vars_os().map(|(name, _)| format!("env: {}\n", name.display())));
    text += &format!(
        "cwd: {}\ntty: {}\n",
        link("/proc/self/cwd".into()).unwrap_or_default(),
        File::open("/dev/tty").is_ok()
    );
    text.extend(
        ["status", "cgroup"]
            .iter()
            .filter_map(|name| fs::read_to_string(format!("/proc/self/{name}")).ok()),
    );
    text
}

/// Logs a call, and plays the fault that a test has set for it: `hold` waits until the file is
/// removed, and a number is the result.
pub fn called(name: &str, line: &str) -> Option<i32> {
    let is_root = status("Uid:").starts_with("0\t");
    if is_root {
        let _ = fs::write(path(&format!("seen/{name}")), inheritance());
    }
    let log = File::options()
        .append(true)
        .open(path(if is_root { "calls" } else { "user-calls" }));
    let _ = log.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
    let fault = format!("faults/{name}");
    while read(&fault) == "hold" {
        std::thread::sleep(Duration::from_millis(10));
    }
    read(&fault).parse().ok()
}
