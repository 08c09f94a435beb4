//! Asks NVML for the GPUs that this process can open.

use crate::probe_cache::ProbeCache;
use nix::unistd::{AccessFlags, access};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu::ComputeCapability;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

/// Without persistence mode, each GPU takes seconds to open.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Gpu {
    pub uuid: String,
    /// The product's name, such as `NVIDIA A100-SXM4-80GB`.
    #[serde(default)]
    pub model: String,
    /// The PCI address as nsys writes it, such as `0000:65:00.0`.
    pub pci: String,
    #[serde(serialize_with = "as_text")]
    pub capability: ComputeCapability,
    pub persistent: bool,
    /// The UUIDs of its MIG instances.
    pub instances: Vec<String>,
    /// The pids of the processes that compute on it now.
    pub processes: Vec<u32>,
}

fn as_text<S: serde::Serializer>(
    capability: &ComputeCapability,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{}.{}", capability.0, capability.1))
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Driver {
    /// The GPUs are in the order of their PCI addresses.
    pub gpus: Vec<Gpu>,
    /// The driver's CUDA release, where 12080 means 12.8.
    pub cuda: Option<u32>,
}

/// Lists the driver's devices that the task's cgroup lets it use. Unlike opening them, this wakes
/// no GPU.
pub fn devices_in_reach() -> BTreeSet<PathBuf> {
    let files = ["/dev", "/dev/nvidia-caps"]
        .into_iter()
        .filter_map(|directory| std::fs::read_dir(directory).ok())
        .flatten();
    let drivers = files
        .flatten()
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"nvidia"));
    drivers
        .map(|file| file.path())
        .filter(|path| access(path, AccessFlags::R_OK).is_ok())
        .collect()
}

/// Probes once for all tasks that can reach the same devices. A failure is shared too, because it
/// can take long.
pub fn probe_once(policy: &Policy, cache: &ProbeCache) -> Result<Driver, String> {
    let (question, timeout) = (
        ("NVML", devices_in_reach()),
        TIMEOUT + Duration::from_secs(1),
    );
    let Ok(probed) = cache.once(question, timeout, || Ok::<_, Infallible>(probe(policy)));
    probed
}

pub fn probe(policy: &Policy) -> Result<Driver, String> {
    let library = policy
        .nvml_library()
        .ok_or("libnvidia-ml.so.1 was not found")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(list(&library)))
        .map_err(|error| format!("cannot ask NVML: {error}"))?;
    receiver
        .recv_timeout(TIMEOUT)
        .map_err(|_| "NVML hung")?
        .map_err(|error| format!("NVML failed: {error}"))
}

fn list(library: &Path) -> Result<Driver, NvmlError> {
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
    let mut gpus = Vec::new();
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index) {
            // Under a device cgroup, other jobs' GPUs are either left out or refused.
            Err(NvmlError::NoPermission) => {}
            device => gpus.push(describe(&device?)?),
        }
    }
    gpus.sort_by(|a, b| a.pci.cmp(&b.pci));
    Ok(Driver {
        gpus,
        cuda: nvml.sys_cuda_driver_version().ok().map(i32::unsigned_abs),
    })
}

fn describe(device: &Device) -> Result<Gpu, NvmlError> {
    let (pci, generation) = (device.pci_info()?, device.cuda_compute_capability()?);
    // The count is that of the slots, and some are empty.
    let slots = if device.mig_mode().is_ok_and(|mode| mode.current != 0) {
        device.mig_device_count()?
    } else {
        0
    };
    Ok(Gpu {
        uuid: device.uuid()?,
        model: device.name().unwrap_or_default(),
        pci: format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device),
        capability: ComputeCapability(
            generation.major.unsigned_abs(),
            generation.minor.unsigned_abs(),
        ),
        // A GPU that does not support persistence mode counts as persistent.
        persistent: device.is_in_persistent_mode().unwrap_or(true),
        instances: (0..slots)
            .filter_map(|slot| device.mig_device_by_index(slot).ok()?.uuid().ok())
            .collect(),
        processes: device
            .running_compute_processes()
            .iter()
            .flatten()
            .map(|process| process.pid)
            .collect(),
    })
}
