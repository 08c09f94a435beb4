//! Finds a `libcuda` that a program loads in place of the driver's own.
//!
//! NVIDIA's forward-compatibility package lets a newer `libcuda` run on an older kernel driver.
//! nsys must then support that newer CUDA release, while NVML goes on reporting the older one.

use super::julia;
use slurm_nsys_job::notice::{Code, Notice};
use std::env;
use std::path::{Path, PathBuf};

/// The major and minor number of a CUDA release.
type Release = (u32, u32);

/// The first driver branch of each CUDA release. A later branch has at least the last of these.
const BRANCHES: [(u32, Release); 14] = [
    (520, (11, 8)),
    (525, (12, 0)),
    (530, (12, 1)),
    (535, (12, 2)),
    (545, (12, 3)),
    (550, (12, 4)),
    (555, (12, 5)),
    (560, (12, 6)),
    (565, (12, 7)),
    (570, (12, 8)),
    (575, (12, 9)),
    (580, (13, 0)),
    (590, (13, 1)),
    (595, (13, 2)),
];

/// Reads the release from a name such as `libcuda.so.580.65.06`.
fn release_of_file(name: &str) -> Option<Release> {
    let branch: u32 = name
        .strip_prefix("libcuda.so.")?
        .split('.')
        .next()?
        .parse()
        .ok()?;
    BRANCHES
        .iter()
        .rfind(|(first, _)| *first <= branch)
        .map(|(_, release)| *release)
}

/// Reads the CUDA release from a version of `CUDA_Driver_jll`. From 12.9 on, that package has
/// CUDA's own numbers.
fn release_of_package(version: &[u32]) -> Option<Release> {
    match *version {
        [0, 1 | 2, ..] => Some((11, 8)),
        [0, 3, ..] => Some((12, 0)),
        [0, 4, ..] => Some((12, 1)),
        [0, minor @ 5..=13, ..] => Some((12, minor - 4)),
        [major, minor, ..] if major >= 11 => Some((major, minor)),
        _ => None,
    }
}

fn on_library_path() -> Option<(PathBuf, Release)> {
    let directories = env::var_os("LD_LIBRARY_PATH")?;
    let library = env::split_paths(&directories)
        .find_map(|path| path.join("libcuda.so.1").canonicalize().ok())?;
    let release = release_of_file(library.file_name()?.to_str()?)?;
    Some((library, release))
}

/// Warns of a library for a later CUDA than `known`, which is the newest that nsys `version` can
/// trace.
pub fn newer_than_nsys(
    known: Release,
    version: &str,
    julia_project: Option<&Path>,
) -> Option<Notice> {
    let warning = |library: String, (major, minor): Release, fix: &str| {
        let cause = format!(
            "nsys {version} knows CUDA up to {}.{}, but {library}, which has {major}.{minor}, \
             so nsys may record no kernels.",
            known.0, known.1
        );
        Notice::new(
            Code::NsysOlderThanCuda,
            cause,
            format!("{fix}, or choose a later nsys with --nsys-use."),
        )
    };
    if let Some((path, release)) = on_library_path().filter(|(_, release)| *release > known) {
        let library = format!("LD_LIBRARY_PATH leads to {}", path.display());
        return Some(warning(library, release, "Take that directory out of it"));
    }
    let release = release_of_package(&julia::own_driver(julia_project?)?)
        .filter(|release| *release > known)?;
    Some(warning(
        "CUDA.jl may load its own libcuda".into(),
        release,
        "Set JULIA_CUDA_USE_COMPAT=false",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_or_a_packages_version_gives_the_cuda_release() {
        let files = [
            "libcuda.so.570.148.08",
            "libcuda.so.615.1",
            "libcuda.so.1",
            "libcuda.so",
        ];
        assert_eq!(
            files.map(release_of_file),
            [Some((12, 8)), Some((13, 2)), None, None]
        );
        let versions: [&[u32]; 4] = [&[0, 5, 0], &[0, 13, 1], &[13, 1, 0], &[]];
        assert_eq!(
            versions.map(release_of_package),
            [Some((12, 1)), Some((12, 9)), Some((13, 1)), None]
        );
    }
}
