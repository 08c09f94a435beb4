//! What the helper and the runner both need to know about GPUs.

use crate::text::quote;
use serde::Deserialize;
use std::fs;
use std::path::Path;

/// nsys has GPU metrics from this generation on.
pub const TURING: ComputeCapability = ComputeCapability(7, 5);
/// From this generation on, DCGM and a profiler can read the counters together.
pub const HOPPER: ComputeCapability = ComputeCapability(9, 0);
/// The most GPUs that one task may name to the helper.
pub const MAX_GPUS: usize = 64;

/// Returns whether an NVIDIA driver seems to be loaded, without opening a GPU.
pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/proc/driver/nvidia/version", "/dev/dxg"]
        .iter()
        .any(|path| Path::new(path).exists())
}

/// Returns whether the driver withholds the GPUs' counters from ordinary users, as it does by
/// default.
///
/// This does not prove that the caller is refused: it is also true for a user to whom the site has
/// granted the counters.
pub fn driver_restricts_counters() -> bool {
    let parameters = fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
    parameters.lines().any(|line| {
        line.strip_prefix("RmProfilingAdminOnly:")
            .is_some_and(|value| value.trim() != "0")
    })
}

/// Returns whether `text` is `GPU-` followed by a UUID.
pub fn is_uuid(text: &str) -> bool {
    text.strip_prefix("GPU-")
        .is_some_and(|id| id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
}

/// A GPU generation, such as 7.5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct ComputeCapability(pub u32, pub u32);

impl TryFrom<String> for ComputeCapability {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (major, minor) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
        match (major.parse(), minor.parse()) {
            (Ok(major), Ok(minor)) => Ok(ComputeCapability(major, minor)),
            _ => Err(format!(
                "{} is not a compute capability. Write it as \"7.5\".",
                quote(&text)
            )),
        }
    }
}
