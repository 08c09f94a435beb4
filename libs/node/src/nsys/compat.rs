//! Checks whether a release of nsys is compatible with the node's GPUs and driver.

use super::help::Help;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_protocol::gpu::{ComputeCapability, TURING};
use slurm_nsys_protocol::text::clean;
use std::path::Path;

/// Parses the first two numbers of `2023.4.4.54-2344v0` or of `12.4`.
fn release(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Takes the version out of what `nsys --version` prints.
pub fn version_in(answer: &str) -> String {
    clean(answer.split_whitespace().last().unwrap_or_default(), 100)
}

pub fn lacks_a_flag(nsys: &Path, help: &Help, node: &str) -> Option<Notice> {
    let flag = ["--trace", "--kill", "--session-new"]
        .into_iter()
        .find(|flag| !help.has(flag))?;
    Some(Notice::new(
        Code::NsysUnusable,
        format!(
            "{} on {node} is not an nsys that we can use: 'profile --help' lists no {flag}.",
            nsys.display()
        ),
        "Choose another with --nsys-use.",
    ))
}

pub fn is_before(version: &str, year: u32, number: u32) -> bool {
    release(version).is_some_and(|own| own < (year, number))
}

pub fn too_old(version: &str, node: &str) -> Option<Notice> {
    is_before(version, 2022, 2).then(|| {
        Notice::new(
            Code::NsysTooOld,
            format!(
                "nsys {version} on {node} is older than 2022.2, and can hang, above all on \
                 Julia."
            ),
            "Unpack a later one in your home folder, which needs no root, and pass \
             --nsys-use=PATH.",
        )
    })
}

/// Says which releases to choose from, if the `oldest` GPU limits that.
pub fn last_for(oldest: Option<ComputeCapability>) -> Option<&'static str> {
    (oldest? < TURING).then_some("These GPUs need a release before 2025.4.")
}

pub fn too_new(version: &str, oldest: Option<ComputeCapability>, node: &str) -> Option<Notice> {
    let advice = last_for(oldest).filter(|_| release(version) >= Some((2025, 4)))?;
    Some(Notice::new(
        Code::NsysTooNew,
        format!(
            "nsys {version} is reported to have dropped GPUs older than Turing, which {node} \
             has."
        ),
        format!(
            "{advice} Choose one with --nsys-use, or ask your operators about \
             min_compute_capability."
        ),
    ))
}

/// Returns the newest CUDA release that this nsys can trace. It carries one CUPTI library for each.
pub fn newest_cuda(nsys: &Path) -> Option<(u32, u32)> {
    let files = std::fs::read_dir(nsys.canonicalize().ok()?.parent()?)
        .ok()?
        .flatten();
    files
        .filter_map(|file| cuda_of_cupti(file.file_name().to_str()?))
        .max()
}

/// The library has another name in the nsys for Arm servers.
fn cuda_of_cupti(file_name: &str) -> Option<(u32, u32)> {
    ["libcupti.so.", "libcupti-sbsa.so."]
        .into_iter()
        .find_map(|prefix| release(file_name.strip_prefix(prefix)?))
}

/// `own` is the newest CUDA that nsys knows. `driver` is the driver's CUDA release as NVML gives
/// it: 12080 is 12.8.
pub fn older_than_driver(
    own: (u32, u32),
    version: &str,
    driver: u32,
    node: &str,
) -> Option<Notice> {
    let driver = (driver / 1000, driver % 1000 / 10);
    (own < driver).then(|| {
        let cause = format!(
            "nsys {version} knows CUDA up to {}.{}, but the driver on {node} has {}.{}, so it \
             may record no kernels.",
            own.0, own.1, driver.0, driver.1
        );
        Notice::new(
            Code::NsysOlderThanCuda,
            cause,
            "Choose a later one with --nsys-use.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn newest_cuda_among(libraries: &[&str]) -> Option<(u32, u32)> {
        let install = tempfile::tempdir().unwrap();
        for name in libraries.iter().chain(&["nsys"]) {
            std::fs::write(install.path().join(name), "").unwrap();
        }
        newest_cuda(&install.path().join("nsys"))
    }

    #[test]
    fn the_newest_cuda_is_read_from_the_libraries_of_x86_and_of_arm() {
        let x86 = ["libcupti.so.9.2", "libcupti.so.12.4", "libcupti.so"];
        assert_eq!(newest_cuda_among(&x86), Some((12, 4)));
        let arm = ["libcupti-sbsa.so.11.8", "libcupti-sbsa.so.12.4"];
        assert_eq!(newest_cuda_among(&arm), Some((12, 4)));
        assert_eq!(newest_cuda_among(&["libcudart.so.12.4"]), None);
    }
}
