//! Finds processes with a DCGM engine of their own, which `dcgmi` cannot pause. They are only named.

use crate::privilege::FIND_ENGINES;
use crate::{audit, child};
use slurm_nsys_policy::lease::Who;
use slurm_nsys_policy::text::clean;
use std::fs;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 4;

fn engine(process: fs::DirEntry) -> Option<String> {
    let pid: u32 = process.file_name().to_str()?.parse().ok()?;
    let read = |name| fs::read(process.path().join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let status = read("status").ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    // Only root's engines can hold the counters, and users could dress up a process of their own.
    let is_roots = field("Uid:").starts_with("0\t");
    let is_the_service = field("Name:") == "nv-hostengine" && !field("NSpid:").contains('\t');
    let holds_counters = is_roots && !is_the_service && read("maps").ok()?.contains("/libdcgmmoduleprofiling.so");
    holds_counters.then(|| format!("{} (pid {pid})", clean(field("Name:"), 32)))
}

/// A clause that names them, if there are any.
pub fn describe_others(who: &Who) -> Option<String> {
    let scan = || {
        Ok(fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(engine)
            .take(MAX_NAMED)
            .collect::<Vec<_>>()
            .join(", "))
    };
    let names = child::function("the search", &[FIND_ENGINES], LIMIT, scan).ok().filter(|names| !names.is_empty())?;
    let clause = format!("{names} holds the counters with a DCGM engine of its own");
    audit::log("failure", who, "dcgm", &clause);
    Some(clause)
}
