//! nsys's numbers for GPUs. They need not be NVML's or CUDA's, so they are matched by PCI address.

use super::help::Help;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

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

/// A GPU takes one collector. Of the ranks that share it, the first to ask gets this, and
/// keeps it while it runs. The name is the step's, so that other jobs cannot be confused with it.
pub fn claim(step: &str, pci: &str) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("slurm-nsys/{step}/{pci}")).ok()?).ok()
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
}
