//! nsys's numbers for GPUs. They need not be NVML's or CUDA's, so they are matched by PCI address.

use super::help::Help;
use crate::diagnosis::Diagnosis;
use slurm_nsys_policy::text::clean;

/// This install's spelling of the flag that lists the GPUs.
pub fn devices_flag(help: &Help) -> Option<&'static str> {
    ["--gpu-metrics-devices", "--gpu-metrics-device"].into_iter().find(|flag| help.has(flag))
}

/// Reads the answer to `=help`, whose lines are like `0: Ampere GA100 | NVIDIA A100 PCI[0000:65:00.0]`.
pub fn number_of(listing: &str, pci: &str) -> Option<u32> {
    let address = format!("pci[{pci}]");
    let mut lines = listing.lines().filter(|line| line.to_ascii_lowercase().contains(&address));
    lines.find_map(|line| line.trim().split_once(':')?.0.parse().ok())
}

/// The end of that answer, where nsys says why it does not offer some of so many GPUs.
pub fn last_words(listing: &str, gpus: usize) -> String {
    let lines: Vec<&str> = listing.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(gpus + 2)..].join(" ")
}

pub const EXPORTER: &str = "dcgm-exporter";
pub const HOST_ENGINE: &str = "nv-hostengine";
pub const NO_KNOWN_FIX: &str = "Tell your operators.";

pub fn admin_only() -> Diagnosis {
    Diagnosis::new(
        "its driver keeps them from users (RmProfilingAdminOnly).",
        "Ask your operators to load it with NVreg_RestrictProfilingToAdminUsers=0.",
    )
}

pub fn none_in_this_nsys() -> Diagnosis {
    Diagnosis::new("this nsys has none.", "Choose another with --nsys-use.")
}

pub fn held_by(monitors: &[String]) -> Diagnosis {
    Diagnosis::new(
        format!("DCGM probably holds the counters: {} runs.", monitors.join(" and ")),
        "Ask your operators about dcgm_pause and stop_units.",
    )
}

/// The processes that can hold the counters, by the names that anyone can read.
fn monitors() -> Vec<String> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let describe = |process: std::fs::DirEntry| {
        let name = std::fs::read_to_string(process.path().join("comm")).ok()?;
        let name = [EXPORTER, HOST_ENGINE].into_iter().find(|known| name.trim_end() == *known)?;
        Some(format!("{name} (pid {})", process.file_name().display()))
    };
    processes.filter_map(describe).take(4).collect()
}

/// Why nsys will not collect metrics, and the fix, from its own `words`. It says the same of
/// DCGM as of another profiler, and some releases call both "not supported".
pub fn obstacle(words: &str, dcgm_is_paused: bool) -> Diagnosis {
    explain(
        words,
        &monitors().into_iter().filter(|name| !dcgm_is_paused || name.starts_with("dcgm")).collect::<Vec<_>>(),
    )
}

pub fn explain(words: &str, monitors: &[String]) -> Diagnosis {
    let says = |texts: &[&str]| texts.iter().any(|text| words.to_ascii_lowercase().contains(text));
    let is_busy = says(&["already under profiling", "in use"]);
    if says(&["err_nvgpuctrperm", "insufficient privilege", "does not have permission"]) {
        admin_only()
    } else if !monitors.is_empty() && (is_busy || says(&["not supported", "are supported"])) {
        held_by(monitors)
    } else if is_busy {
        Diagnosis::new(
            "another profiler holds the counters.",
            "Wait until it ends, or ask for the node with --exclusive.",
        )
    } else {
        Diagnosis::new(format!("nsys says \"{}\".", clean(words.trim(), 300)), NO_KNOWN_FIX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_that_nsys_offers_have_a_number() {
        let listing = "Possible values are:\n\t1: Ampere GA100 | A100 PCI[0000:A8:00.0]\n\t2: A100 PCI[0000:b9:00.0]\n\
            Some GPUs are not supported:\n\tV100 PCI[0000:07:00.0] - unsupported\n";
        let numbers = ["0000:a8:00.0", "0000:b9:00.0", "0000:07:00.0"].map(|pci| number_of(listing, pci));
        assert_eq!(numbers, [Some(1), Some(2), None]);
    }

    #[test]
    fn dcgm_is_blamed_only_if_it_runs() {
        let explain = |words, monitors| explain(words, monitors).to_string();
        let exporter = ["dcgm-exporter (pid 7)".to_owned()];
        assert!(explain("Already under profiling", &exporter).contains("dcgm-exporter (pid 7) runs"));
        assert!(explain("Already under profiling", &[]).starts_with("another profiler"));
        assert!(explain("Insufficient privilege, see ...", &exporter).contains("RmProfilingAdminOnly"));
        assert!(explain("GPUs not found", &exporter).starts_with("nsys says \"GPUs not found\""));
    }
}
