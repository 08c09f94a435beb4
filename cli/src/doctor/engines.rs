//! Finds the DCGM engines on the node by looking at its processes.
//!
//! dcgmi is never called. It cannot see an engine that is embedded in another program, and it waits
//! 5 s for a host engine that is down.

use super::processes::{name_if_root_started, process_file};
use slurm_nsys_node::nsys::metrics::{EXPORTER, HOST_ENGINE};
use slurm_nsys_node::procfs::pids_in;
use slurm_nsys_protocol::step::cgroups;

#[derive(Clone, Debug)]
pub struct Engine {
    /// The process, in the form `NAME (pid N)`.
    pub name: String,
    /// This is true for a standalone host engine, which is the only kind that dcgmi can pause.
    pub is_host_engine: bool,
    /// This is true if the engine has loaded DCGM's profiling module. Only root can see that.
    pub profiles: bool,
    /// The systemd service in which the engine runs.
    pub unit: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Engines {
    pub all: Vec<Engine>,
    /// This is true if /proc is mounted with hidepid, so that the list may be incomplete.
    pub are_hidden: bool,
    pub has_dcgmi: bool,
}

pub fn gather(has_dcgmi: bool) -> Engines {
    let engine = |pid| {
        let status = process_file(pid, "status");
        // Only a process of root's can hold the counters.
        let name = name_if_root_started(pid, &status)?;
        let profiles = process_file(pid, "maps").contains("/libdcgmmoduleprofiling.so");
        let embeds = name == EXPORTER
            && !is_remote(&process_file(pid, "cmdline"), &process_file(pid, "environ"));
        let is_in_a_container = status
            .lines()
            .any(|line| line.starts_with("NSpid:") && line.split('\t').count() > 2);
        (profiles || embeds || name == HOST_ENGINE).then(|| Engine {
            name: format!("{name} (pid {pid})"),
            is_host_engine: name == HOST_ENGINE && !is_in_a_container,
            profiles,
            unit: unit_in(&process_file(pid, "cgroup")),
        })
    };
    let all = pids_in("/proc").into_iter().filter_map(engine).collect();
    Engines {
        all,
        are_hidden: process_file(1, "status").is_empty(),
        has_dcgmi,
    }
}

/// Tells whether an exporter was told to use the host engine instead of embedding its own.
fn is_remote(arguments: &str, environment: &str) -> bool {
    let mut flags = arguments.split('\0').filter_map(|word| {
        word.strip_prefix('-')?
            .trim_start_matches('-')
            .split('=')
            .next()
    });
    flags.any(|flag| ["r", "remote-hostengine-info"].contains(&flag))
        || environment
            .split('\0')
            .any(|entry| entry.starts_with("DCGM_REMOTE_HOSTENGINE_INFO="))
}

fn unit_in(cgroup: &str) -> Option<String> {
    let paths = cgroups(cgroup).filter(|(hierarchy, _)| ["", "name=systemd"].contains(hierarchy));
    paths
        .flat_map(|(_, path)| path.rsplit('/'))
        .find(|name| name.ends_with(".service"))
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exporter_is_remote_only_by_its_flag_or_its_variable() {
        let cases = [
            (
                "e\0-f\0r\0--replace\0",
                "A=DCGM_REMOTE_HOSTENGINE_INFO=\0",
                false,
            ),
            ("e\0-r\0localhost\0", "", true),
            ("e\0--remote-hostengine-info=localhost\0", "", true),
            ("e\0", "DCGM_REMOTE_HOSTENGINE_INFO=localhost\0", true),
        ];
        for (words, variables, remote) in cases {
            assert_eq!(is_remote(words, variables), remote, "{words}");
        }
    }
}
