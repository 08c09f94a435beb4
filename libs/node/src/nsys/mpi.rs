//! Tells which MPI a program is linked to. nsys only guesses, from the library path.

use crate::linked;
use slurm_nsys_job::notice::{Code, Notice};

use std::path::Path;

/// Returns the value for `--mpi-impl`, if the program itself links to an MPI.
pub fn linked_by(program: &Path) -> Option<&'static str> {
    linked::libraries(program)?
        .iter()
        .find_map(|library| family(library))
}

fn family(library: &str) -> Option<&'static str> {
    match library.split_once(".so.")? {
        // 12 is the ABI that MPICH shares with Intel MPI, MVAPICH and Cray's.
        (name, "12") if name.starts_with("libmpi") => Some("mpich"),
        (name, "20" | "40") if name.starts_with("libmpi") => Some("openmpi"),
        _ => None,
    }
}

/// Warns if the program is the daemon that an `mpirun` starts on each node.
pub fn launcher_warning(program: &Path) -> Option<Notice> {
    let daemons = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];
    daemons.iter().any(|name| program.ends_with(name)).then(|| Notice::new(Code::MpiLauncherDaemon,
"mpirun starts one daemon for each node, so there is one report for each node, with all its \
 ranks.",
"For one report for each rank, start the program with srun."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_version_tells_the_family() {
        assert_eq!(family("libmpich.so.12"), Some("mpich"));
        assert_eq!(family("libmpi.so.12"), Some("mpich"));
        assert_eq!(family("libmpi_mpifh.so.40"), Some("openmpi"));
        assert_eq!(family("libcudart.so.12"), None);
    }
}
