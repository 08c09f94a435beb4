//! Finds processes that embed a DCGM engine, which `dcgmi` cannot pause. The helper only names them
//! to the user, and never touches them.

use crate::privilege::FIND_ENGINES;
use crate::step::Step;
use crate::{audit, child};
use slurm_nsys_protocol::lease::Who;
use slurm_nsys_protocol::text::clean;
use std::fs;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 4;
const HOST_ENGINE: &str = "nv-hostengine";

struct Process {
    pid: u32,
    name: String,
    is_in_a_container: bool,
}

fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// Lists root's processes. Only their engines can hold the counters, and a user could disguise a
/// process as an engine.
fn processes_of_root() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|directory| {
            let pid = directory.file_name().to_str()?.parse().ok()?;
            let status = read(pid, "status");
            let field = |name| {
                status
                    .lines()
                    .find_map(|line| line.strip_prefix(name))
                    .unwrap_or_default()
                    .trim()
            };
            let process = Process {
                pid,
                name: field("Name:").into(),
                is_in_a_container: field("NSpid:").contains('\t'),
            };
            field("Uid:").starts_with("0\t").then_some(process)
        })
}

fn scan() -> String {
    let others = processes_of_root()
        .filter(|process| process.name != HOST_ENGINE || process.is_in_a_container);
    let engines =
        others.filter(|process| read(process.pid, "maps").contains("/libdcgmmoduleprofiling.so"));
    let names = engines
        .take(MAX_NAMED)
        .map(|engine| format!("{} (pid {})", clean(&engine.name, 32), engine.pid));
    names.collect::<Vec<_>>().join(", ")
}

/// Returns a clause that names the embedded engines, if there are any, and logs it.
pub fn describe_others(step: &Step, who: &Who) -> Option<String> {
    let search = || child::function("the search", &[FIND_ENGINES], TIMEOUT, || Ok(scan()));
    let names = step
        .once("once-engines", TIMEOUT, search)
        .ok()
        .filter(|names| !names.is_empty())?;
    let clause = format!("{names} has a DCGM engine of its own, which may hold the counters");
    audit::log("failure", who, "dcgm", &clause);
    Some(clause)
}
