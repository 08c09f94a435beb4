//! Finds the DCGM engines of the node. It never calls dcgmi, which cannot see an embedded one, and
//! waits 5 s for a host engine that is down.

use super::files::{name_if_roots, of_process};
use slurm_nsys_node::nsys::metrics::{EXPORTER, HOST_ENGINE};
use slurm_nsys_node::procfs::pids_in;
use slurm_nsys_protocol::step::cgroups;

#[derive(Clone, Debug)]
pub struct Engine {
    /// `NAME (pid N)`
    pub name: String,
    /// dcgmi reaches only this kind.
    pub is_host_engine: bool,
    /// It has loaded DCGM's profiling module. Only root can see that.
    pub profiles: bool,
    /// The service in which it runs.
    pub unit: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Engines {
    pub all: Vec<Engine>,
    /// /proc is mounted with hidepid.
    pub are_hidden: bool,
    pub has_dcgmi: bool,
}

pub fn gather(has_dcgmi: bool) -> Engines {
    let engine = |pid| {
        let status = of_process(pid, "status");
        // Only root's can hold the counters.
        let name = name_if_roots(pid, &status)?;
        let profiles = of_process(pid, "maps").contains("/libdcgmmoduleprofiling.so");
        let embeds = name == EXPORTER
            && !is_remote(&of_process(pid, "cmdline"), &of_process(pid, "environ"));
        let is_in_a_container = status
            .lines()
            .any(|line| line.starts_with("NSpid:") && line.split('\t').count() > 2);
        (profiles || embeds || name == HOST_ENGINE).then(|| Engine {
            name: format!("{name} (pid {pid})"),
            is_host_engine: name == HOST_ENGINE && !is_in_a_container,
            profiles,
            unit: unit_in(&of_process(pid, "cgroup")),
        })
    };
    let all = pids_in("/proc").into_iter().filter_map(engine).collect();
    Engines {
        all,
        are_hidden: of_process(1, "status").is_empty(),
        has_dcgmi,
    }
}

/// Whether an exporter was told to use the host engine.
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
        cases.iter().for_each(|(words, variables, remote)| {
            assert_eq!(is_remote(words, variables), *remote, "{words}")
        });
    }
}
