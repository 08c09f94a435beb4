//! Reads nsys's list of the GPUs whose metrics it can collect, and explains why it refuses one.
//!
//! nsys's numbers for GPUs need not be NVML's or CUDA's, so they are matched by PCI address.

use super::help::Help;
use crate::gpu::counters;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::text::clean;

/// Returns this install's spelling of the flag that lists the GPUs.
pub fn devices_flag(help: &Help) -> Option<&'static str> {
    ["--gpu-metrics-devices", "--gpu-metrics-device"]
        .into_iter()
        .find(|flag| help.has(flag))
}

/// Returns whether a line starts the part of the listing that has the GPUs which nsys refuses.
fn is_refusal_heading(line: &str) -> bool {
    ["GPUs are not supported", "None of the installed GPUs"]
        .iter()
        .any(|words| line.contains(words))
}

/// Splits a line of the listing at this GPU's address.
fn around_address<'a>(line: &'a str, pci: &str) -> Option<(&'a str, &'a str)> {
    let address = format!("pci[{pci}]");
    let start = line.to_ascii_lowercase().find(&address)?;
    Some((&line[..start], &line[start + address.len()..]))
}

/// Returns the number under which nsys offers a GPU in its answer to `=help`.
///
/// The lines are like `0: Ampere GA100 | NVIDIA A100 PCI[0000:65:00.0]`. Refused GPUs come last,
/// under a heading, and may have numbers too.
pub fn number_of(listing: &str, pci: &str) -> Option<u32> {
    let mut offers = listing.lines().take_while(|line| !is_refusal_heading(line));
    offers.find_map(|line| {
        around_address(line, pci)?
            .0
            .trim()
            .split_once(':')?
            .0
            .parse()
            .ok()
    })
}

/// Returns what the listing says about the GPUs that it does not offer. Their names and addresses
/// are left out, so that ranks with different GPUs have the same text and print it once.
pub fn refusal_of(listing: &str, refused: &[&str]) -> String {
    let lines: Vec<&str> = listing
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.ends_with("values are:"))
        .collect();
    let Some(heading) = lines.iter().position(|line| is_refusal_heading(line)) else {
        return lines[lines.len().saturating_sub(3)..].join(" ");
    };
    let mut parts = vec![lines[heading].split(':').next().unwrap_or_default()];
    for line in &lines[heading..] {
        let after_address = refused
            .iter()
            .find_map(|pci| around_address(line, pci))
            .map(|(_, after)| after);
        let reason = after_address
            .unwrap_or_default()
            .trim_start_matches([' ', '-']);
        if !reason.is_empty() && !parts.contains(&reason) {
            parts.push(reason);
        }
    }
    parts.join(": ")
}

/// Separates the `--gpu-metrics-*` flags and their values, which come first, from all other words.
pub fn split_flags(words: &[String]) -> (Vec<String>, Vec<String>) {
    let mut is_about_metrics = false;
    words.iter().cloned().partition(|word| {
        if word.starts_with('-') {
            is_about_metrics = word.starts_with("--gpu-metrics");
        }
        is_about_metrics
    })
}

pub const EXPORTER: &str = "dcgm-exporter";
pub const HOST_ENGINE: &str = "nv-hostengine";
pub const NO_KNOWN_FIX: &str = "Tell your operators.";

pub fn none_in_this_nsys() -> Notice {
    Notice::new(
        Code::NoGpuMetrics,
        "this nsys has none.",
        "Choose another with --nsys-use.",
    )
}

pub fn held_by(monitors: &[String]) -> Notice {
    Notice::new(
        Code::NoGpuMetrics,
        format!(
            "DCGM probably holds the counters: {} runs.",
            monitors.join(" and ")
        ),
        "Ask your operators about dcgm_pause and stop_units.",
    )
}

/// Lists the processes that can hold the counters, by the names that anyone can read.
fn monitors() -> Vec<String> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let describe = |process: std::fs::DirEntry| {
        let name = std::fs::read_to_string(process.path().join("comm")).ok()?;
        let name = [EXPORTER, HOST_ENGINE]
            .into_iter()
            .find(|known| name.trim_end() == *known)?;
        Some(format!("{name} (pid {})", process.file_name().display()))
    };
    processes.filter_map(describe).take(4).collect()
}

/// The kinds of reason that nsys gives for refusing GPU metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Privilege,
    /// nsys says the same of DCGM as of another profiler.
    Busy,
    /// Some releases say no more than "not supported", whatever the reason is.
    Unspecific,
    Other,
}

impl Refusal {
    pub fn of(words: &str) -> Refusal {
        let says = |texts: &[&str]| {
            texts
                .iter()
                .any(|text| words.to_ascii_lowercase().contains(text))
        };
        if says(&[
            "err_nvgpuctrperm",
            "insufficient privilege",
            "does not have permission",
        ]) {
            Refusal::Privilege
        } else if says(&["already under profiling", "in use"]) {
            Refusal::Busy
        } else if says(&["not supported", "are supported"]) {
            Refusal::Unspecific
        } else {
            Refusal::Other
        }
    }

    pub fn may_be_due_to_dcgm(self) -> bool {
        matches!(self, Refusal::Busy | Refusal::Unspecific)
    }
}

/// Quotes nsys's `words` on why it will not collect metrics, and adds what this node suggests.
pub fn obstacle(words: &str, dcgm_is_paused: bool) -> Notice {
    let mut monitors = monitors();
    monitors.retain(|name| !dcgm_is_paused || name.starts_with(EXPORTER));
    explain(words, &monitors, gpu::driver_restricts_counters())
}

/// `is_restricted` tells whether the driver keeps the counters from users by default.
pub fn explain(words: &str, monitors: &[String], is_restricted: bool) -> Notice {
    let guess = match Refusal::of(words) {
        Refusal::Privilege => Notice::new(Code::NoGpuMetrics, "", counters::how_to_open()),
        Refusal::Unspecific if is_restricted => Notice::new(
            Code::NoGpuMetrics,
            "The driver may be keeping the counters from you.",
            counters::how_to_open(),
        ),
        refusal if refusal.may_be_due_to_dcgm() && !monitors.is_empty() => held_by(monitors),
        Refusal::Busy => Notice::new(
            Code::NoGpuMetrics,
            "Another profiler probably holds the counters.",
            "Wait until it ends, or ask for the node with --exclusive.",
        ),
        Refusal::Unspecific | Refusal::Other => Notice::new(Code::NoGpuMetrics, "", NO_KNOWN_FIX),
    };
    let cause = format!(
        "nsys says \"{}\". {}",
        clean(words.trim(), 400),
        guess.cause
    );
    Notice::new(Code::NoGpuMetrics, cause.trim_end(), guess.fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "Possible values are:\n\t1: Ampere GA100 | A100 PCI[0000:A8:00.0]\n\t2: A100 \
         PCI[0000:b9:00.0]\n\tall: Select all supported GPUs\n\nSome GPUs are not \
         supported:\n\t0: V100 PCI[0000:07:00.0]\n\tA100 PCI[0000:08:00.0] - Already under \
         profiling\n\tA100 PCI[0000:09:00.0] - Already under profiling\n\tA100 PCI[0000:0a:00.0] \
         - Insufficient privilege\nSee the user guide\n";

    #[test]
    fn only_gpus_that_nsys_offers_have_a_number() {
        let numbers = [
            "0000:a8:00.0",
            "0000:b9:00.0",
            "0000:07:00.0",
            "0000:08:00.0",
        ]
        .map(|pci| number_of(LISTING, pci));
        assert_eq!(numbers, [Some(1), Some(2), None, None]);
    }

    #[test]
    fn a_refusal_has_the_reasons_for_our_gpus_and_for_no_other() {
        let busy = "Some GPUs are not supported: Already under profiling";
        assert_eq!(refusal_of(LISTING, &["0000:08:00.0", "0000:09:00.0"]), busy);
        assert_eq!(
            refusal_of(LISTING, &["0000:07:00.0"]),
            "Some GPUs are not supported"
        );
        assert_eq!(
            refusal_of(
                "Possible values are:\n\nGPUs not found\n",
                &["0000:07:00.0"]
            ),
            "GPUs not found"
        );
    }

    #[test]
    fn a_metrics_flag_takes_its_value_along() {
        let words = [
            "-b",
            "dwarf",
            "--gpu-metrics-set",
            "ga10x",
            "--gpu-metrics-frequency=9",
            "--stats",
            "true",
        ];
        let (metrics, others) = split_flags(&words.map(String::from));
        assert_eq!(
            metrics,
            ["--gpu-metrics-set", "ga10x", "--gpu-metrics-frequency=9"]
        );
        assert_eq!(others, ["-b", "dwarf", "--stats", "true"]);
    }

    #[test]
    fn nsys_is_always_quoted_and_a_guess_is_added_only_where_it_fits() {
        let exporter = ["dcgm-exporter (pid 7)".to_owned()];
        let cases: [(&str, &[String], bool, &str); 6] = [
            (
                "Already under profiling",
                &exporter,
                true,
                "DCGM probably holds the counters: dcgm-exporter (pid 7)",
            ),
            (
                "Already under profiling",
                &[],
                false,
                "Another profiler probably",
            ),
            (
                "Insufficient privilege, see ...",
                &exporter,
                false,
                "Ask your operators to load",
            ),
            (
                "Some GPUs are not supported",
                &exporter,
                true,
                "The driver may be keeping",
            ),
            (
                "Some GPUs are not supported",
                &exporter,
                false,
                "DCGM probably",
            ),
            ("GPUs not found", &exporter, true, NO_KNOWN_FIX),
        ];
        for (words, monitors, is_restricted, guess) in cases {
            let text = explain(words, monitors, is_restricted).to_string();
            assert!(
                text.starts_with(&format!("nsys says \"{words}\". {guess}")),
                "{text}"
            );
        }
    }
}
