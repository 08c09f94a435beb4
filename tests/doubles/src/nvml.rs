//! `libnvidia-ml.so.1`, with eight GPUs. A handle is 1 + the GPU's number, + 100 for each MIG slot.
#![allow(unsafe_code, non_snake_case)]

mod state;

use state::{GPUS, called, path, read, set_flag, status};
use std::ffi::{CStr, c_char};
use std::fs;

const NOT_SUPPORTED: i32 = 3;
const NO_PERMISSION: i32 = 4;
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;
const DRIVER_NOT_LOADED: i32 = 9;
const INVALID_ARGUMENT: i32 = 2;
const BUSES: [u32; GPUS] = [0x53, 0x64, 0x75, 0x86, 0x97, 0xa8, 0xb9, 0xca];

fn uuid(handle: usize) -> String {
    let (kind, gpu, slot) = (
        if handle > 100 { "MIG" } else { "GPU" },
        handle % 100 - 1,
        handle / 100,
    );
    format!("{kind}-{gpu}{slot}c0ffee-1111-2222-3333-444444444444")
}

/// With `mixed`, the last GPU is an H100 and the others are A100s.
fn model(handle: usize) -> String {
    match read("model") {
        model if model == "mixed" && handle == GPUS => "h100".into(),
        model => model,
    }
}

fn is_split(gpu: usize) -> bool {
    read("model") == "mig" && gpu >= 6
}

/// As a device cgroup would have it: a real one, or the list in `allowed` for processes in a step.
fn may_open(gpu: &usize) -> bool {
    let is_refused = fs::File::open(format!("/dev/nvidia{gpu}"))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
    let (allowed, cgroups) = (
        read("allowed"),
        fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
    );
    !is_refused
        && (allowed.is_empty()
            || !cgroups.contains("/step_")
            || allowed.split(' ').any(|own| own == gpu.to_string()))
}

/// Drivers either leave other jobs' GPUs out, or count them and refuse them.
fn counted() -> Vec<usize> {
    (0..GPUS)
        .filter(|gpu| read("allowed").ends_with("counted") || may_open(gpu))
        .collect()
}

fn give<T>(out: &mut T, value: Result<T, i32>) -> i32 {
    value.map(|value| *out = value).err().unwrap_or(0)
}

fn open(gpu: usize) -> Result<usize, i32> {
    if may_open(&gpu) {
        Ok(gpu + 1)
    } else {
        Err(NO_PERMISSION)
    }
}

fn copy(text: &str, out: &mut [u8]) -> i32 {
    out[..text.len()].copy_from_slice(text.as_bytes());
    out[text.len()] = 0;
    0
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)] extern "C" fn $name($($argument: $kind),*) -> i32 $body)*
    };
}

#[repr(C)]
struct PciInfo {
    legacy: [u8; 16],
    domain_bus_device: [u32; 3],
    ids: [u32; 2],
    bus_id: [u8; 32],
}

export! {
    fn nvmlInit_v2() {
        // The real one logs to a file that its environment names.
        let _ = std::env::var_os("__NVML_DBG_FILE").map(fs::File::create);
        called("nvml-init", "nvml init").unwrap_or(0)
    }
    // nsys calls this one, and would go on to need a real driver.
    fn nvmlInitWithFlags(_flags: u32) { DRIVER_NOT_LOADED }
    fn nvmlShutdown() { 0 }
    fn nvmlSystemGetDriverVersion(out: &mut [u8; 16], _length: u32) { copy("570.148.08", out) }
    fn nvmlDeviceGetCount_v2(out: &mut u32) { give(out, Ok(counted().len() as u32)) }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut usize) {
        give(out, counted().get(index as usize).copied().ok_or(INVALID_ARGUMENT).and_then(open))
    }
    fn nvmlDeviceGetHandleByUUID(name: *const c_char, out: &mut usize) {
        // SAFETY: NVML's callers pass a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        give(out, counted().into_iter().find(|gpu| uuid(gpu + 1) == name).ok_or(NOT_FOUND).and_then(open))
    }
    fn nvmlDeviceGetUUID(handle: usize, out: &mut [u8; 41], _length: u32) { copy(&uuid(handle), out) }
    fn nvmlDeviceGetName(handle: usize, out: &mut [u8; 32], _length: u32) {
        copy(if model(handle) == "h100" { "NVIDIA H100 80GB HBM3" } else { "NVIDIA A100-SXM4-80GB" }, out)
    }
    fn nvmlDeviceGetPciInfo_v3(handle: usize, out: &mut PciInfo) {
        let bus = BUSES[handle % 100 - 1];
        (out.domain_bus_device, out.ids) = ([0, bus, 0], [0x20b2_10de, 0]);
        copy(&format!("0000:{bus:02X}:00.0"), &mut out.legacy) | copy(&format!("00000000:{bus:02X}:00.0"), &mut out.bus_id)
    }
    fn nvmlDeviceGetCudaComputeCapability(handle: usize, major: &mut i32, minor: &mut i32) {
        let generation = [("v100", 7), ("h100", 9)].into_iter().find(|(name, _)| model(handle) == *name);
        give(major, Ok(generation.map_or(8, |(_, major)| major))) | give(minor, Ok(0))
    }
    fn nvmlSystemGetCudaDriverVersion_v2(out: &mut i32) { give(out, Ok(12080)) }
    fn nvmlDeviceGetComputeRunningProcesses_v3(handle: usize, count: &mut u32, first_pid: Option<&mut u32>) {
        let pid = read("processes").strip_prefix(&format!("{}:", handle - 1)).and_then(|pid| pid.parse().ok());
        *count = pid.is_some().into();
        pid.map_or(0, |pid| first_pid.map_or(INSUFFICIENT_SIZE, |out| give(out, Ok(pid))))
    }
    fn nvmlDeviceGetMigMode(handle: usize, now: &mut u32, next: &mut u32) {
        *next = is_split(handle - 1).into();
        give(now, Ok(*next))
    }
    fn nvmlDeviceGetMaxMigDeviceCount(_handle: usize, out: &mut u32) { give(out, Ok(7)) }
    fn nvmlDeviceGetMigDeviceHandleByIndex(handle: usize, slot: u32, out: &mut usize) {
        give(out, match (is_split(handle - 1), slot) {
            (false, _) => Err(NOT_SUPPORTED),
            (true, 0 | 2) => Ok(handle + 100 * (slot as usize + 1)),
            (true, _) => Err(NOT_FOUND),
        })
    }
    fn nvmlDeviceGetPersistenceMode(handle: usize, out: &mut u32) {
        let is_set = |how| path(&format!("changed/{how}-{}", handle - 1)).exists();
        give(out, Ok((is_set("mode") || is_set("daemon-holds")).into()))
    }
    fn nvmlDeviceSetPersistenceMode(handle: usize, on: u32) {
        // The daemon goes by the uid, and the driver by CAP_SYS_ADMIN.
        let by_daemon = read("units/nvidia-persistenced.service").starts_with("active") && status("Uid:").contains("\t0\t");
        let by_driver = u64::from_str_radix(&status("CapEff:"), 16).is_ok_and(|set| set >> 21 & 1 == 1);
        called("nvml-set", &format!("nvml set {} {on}", handle - 1)).unwrap_or_else(|| {
            if !by_daemon && !by_driver {
                return NO_PERMISSION;
            }
            set_flag(&format!("changed/mode-{}", handle - 1), on != 0);
            0
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_code: i32) -> *const c_char {
    c"Driver Not Loaded".as_ptr()
}
