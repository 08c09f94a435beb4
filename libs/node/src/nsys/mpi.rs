//! Tells which MPI a program is linked to. nsys only guesses, from the library path.

use elf::abi::{DT_NEEDED, SHT_DYNAMIC};
use elf::{ElfStream, endian::AnyEndian};
use slurm_nsys_job::notice::{Code, Notice};
use std::fs::File;
use std::path::Path;

/// Returns the value for `--mpi-impl`, if the program itself links to an MPI.
pub fn linked_by(program: &Path) -> Option<&'static str> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let names_at = elf
        .section_headers()
        .iter()
        .find(|section| section.sh_type == SHT_DYNAMIC)?
        .sh_link;
    let names = *elf.section_headers().get(names_at as usize)?;
    let needed = elf
        .dynamic()
        .ok()??
        .iter()
        .filter(|entry| entry.d_tag == DT_NEEDED);
    let offsets: Vec<u64> = needed.map(|entry| entry.d_val()).collect();
    let names = elf.section_data_as_strtab(&names).ok()?;
    offsets
        .into_iter()
        .find_map(|offset| family(names.get(offset as usize).ok()?))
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
