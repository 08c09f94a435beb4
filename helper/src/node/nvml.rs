//! Calls NVML. The library is closed source and can hang, so it is loaded only in a child process.

use crate::child;
use crate::error::Result;
use crate::privilege::SET_PERSISTENCE;
use caps::Capability;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::gpu::ComputeCapability;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Without persistence mode, each GPU takes seconds to open.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Gpu {
    pub uuid: String,
    pub capability: ComputeCapability,
    pub persistent: bool,
}

pub fn library(policy: &Policy) -> Result<PathBuf> {
    policy
        .nvml_library()
        .ok_or("libnvidia-ml.so.1 was not found (the policy's [nvml] library names it)".into())
}

fn with_nvml(
    library: &Path,
    capabilities: &[Capability],
    work: impl FnOnce(&Nvml) -> std::result::Result<String, NvmlError>,
) -> Result<String> {
    let library = trust::check_program(library).map_err(|untrusted| untrusted.to_string())?;
    child::function("NVML", capabilities, TIMEOUT, || {
        Nvml::builder()
            .lib_path(library.as_os_str())
            .init()
            .and_then(|nvml| work(&nvml))
            .map_err(|error| error.to_string())
    })
}

/// Describes these GPUs. It fails unless this process can open every one of them.
pub fn inspect(library: &Path, uuids: &[String]) -> Result<Vec<Gpu>> {
    if uuids.is_empty() {
        return Ok(Vec::new());
    }
    let text = with_nvml(library, &[], |nvml| {
        let describe = |uuid: &String| match nvml.device_by_uuid(uuid.as_str()) {
            Err(NvmlError::NotFound | NvmlError::NoPermission) => Ok(String::new()),
            device => {
                let device = device?;
                let (generation, persistent) = (
                    device.cuda_compute_capability()?,
                    device.is_in_persistent_mode()?,
                );
                Ok(format!(
                    "\ngpu {} {}.{} {persistent}\n",
                    device.uuid()?,
                    generation.major,
                    generation.minor
                ))
            }
        };
        uuids.iter().map(describe).collect()
    })?;
    let parse = |line: &str| {
        let ["gpu", uuid, capability, persistent] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Gpu {
            uuid: uuid.into(),
            capability: capability.to_owned().try_into().ok()?,
            persistent: persistent.parse().ok()?,
        })
    };
    let gpus: Vec<Gpu> = text.lines().filter_map(parse).collect();
    // The message does not reveal whether that GPU is another job's or does not exist.
    if gpus.iter().map(|gpu| &gpu.uuid).eq(uuids) {
        Ok(gpus)
    } else {
        Err("a GPU that was named cannot be opened".into())
    }
}

pub fn set_persistence(library: &Path, uuid: &str, on: bool) -> Result {
    with_nvml(library, &[SET_PERSISTENCE], |nvml| {
        nvml.device_by_uuid(uuid)?
            .set_persistent(on)
            .map(|()| String::new())
    })
    .map(drop)
}
