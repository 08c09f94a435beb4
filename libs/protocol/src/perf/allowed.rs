//! Lists what a perf request may contain. The broker's capability switches the kernel's own checks
//! off, so these take their place. Names and numbers are those of `linux/perf_event.h`.

use super::{ATTR_SIZE, Request};
use crate::sample::ParanoidLevel;

/// Why the broker opened no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Malformed,
    CpuWide,
    /// The request names a group leader or a cgroup, by a number that would refer to one of the
    /// broker's own descriptors.
    Descriptor,
    EventType,
    Field,
    Kernel,
    Sender,
    Target,
}

impl Refusal {
    /// Returns the name that the audit log uses.
    pub fn name(self) -> &'static str {
        match self {
            Refusal::Malformed => "malformed",
            Refusal::CpuWide => "cpu-wide",
            Refusal::Descriptor => "descriptor",
            Refusal::EventType => "event-type",
            Refusal::Field => "field",
            Refusal::Kernel => "kernel",
            Refusal::Sender => "sender",
            Refusal::Target => "target",
        }
    }
}

/// A request that the kernel would accept from any user at the granted level. Its target process
/// still has to be checked.
pub struct Allowed(Request);

const fn bits(numbers: &[u32]) -> u64 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

const HARDWARE: u64 = 0;
const SOFTWARE: u64 = 1;
/// The highest allowed `config`. It is `REF_CPU_CYCLES` for hardware events and `DUMMY` for
/// software events, the last ones that only count.
const LAST_CONFIG: u64 = 9;
const FD_CLOEXEC: u64 = 8;
/// The sizes that `perf_event_attr` has had in Linux releases.
const SIZES: [u64; 9] = [64, 72, 80, 96, 104, 112, 120, 128, 136];

const DISABLED: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HV: u64 = 1 << 6;
const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
/// The allowed option bits: disabled, inherit, exclude_{user,kernel,hv,idle}, mmap, comm, freq,
/// enable_on_exec, task, watermark, precise_ip, sample_id_all,
/// exclude_{guest,callchain_kernel,callchain_user}, mmap2, comm_exec, use_clockid and
/// context_switch.
const OPTIONS: u64 = bits(&[
    0, 1, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15, 16, 18, 20, 21, 22, 23, 24, 25, 26,
]);
/// The allowed `sample_type` bits: IP, TID, TIME, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID,
/// BRANCH_STACK, REGS_USER, STACK_USER and IDENTIFIER.
const SAMPLE_TYPES: u64 = bits(&[0, 1, 2, 4, 5, 6, 7, 8, 9, 11, 12, 13, 16]);
/// The allowed `read_format` bits: TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING, ID and LOST.
const READ_FORMATS: u64 = bits(&[0, 1, 2, 4]);
const BRANCH_KERNEL: u64 = 1 << 1;
/// The allowed `branch_sample_type` bits, which LBR backtraces need: USER, KERNEL, ANY, ANY_CALL,
/// ANY_RETURN, CALL_STACK, NO_FLAGS and NO_CYCLES.
const BRANCH_TYPES: u64 = bits(&[0, 1, 3, 4, 5, 11, 14, 15]);
/// The byte ranges that must be zero. The first holds bp_type, config1 and config2, the second
/// sample_regs_intr and aux_watermark, and the third everything after sample_max_stack.
const ZEROS: [std::ops::Range<usize>; 3] = [52..72, 96..108, 110..ATTR_SIZE];

/// The bit fields are laid out as on a little-endian machine.
const _: () = assert!(cfg!(target_endian = "little"));

/// Reads the field of `size` bytes at offset `at` in the request's `perf_event_attr`.
fn number(request: &Request, at: usize, size: usize) -> u64 {
    request.attr[at..at + size]
        .iter()
        .rev()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl Allowed {
    /// Checks every field of a request against the lists above and the granted level.
    pub fn check(mut request: Request, level: ParanoidLevel) -> Result<Allowed, Refusal> {
        let require = |condition: bool, refusal| if condition { Ok(()) } else { Err(refusal) };
        let (kind, size, config) = (
            number(&request, 0, 4),
            number(&request, 4, 4),
            number(&request, 8, 8),
        );
        let (options, branches) = (number(&request, 40, 8), number(&request, 72, 8));
        let is_zero =
            |range: std::ops::Range<usize>| request.attr[range].iter().all(|byte| *byte == 0);

        require(
            SIZES.contains(&size) && is_zero(size as usize..ATTR_SIZE) && request.cpu >= -1,
            Refusal::Malformed,
        )?;
        require(
            request.group == -1 && request.flags & !FD_CLOEXEC == 0,
            Refusal::Descriptor,
        )?;
        require(request.pid >= 0, Refusal::CpuWide)?;
        // Raw event codes are refused, because some count the other threads of a core, which needs
        // level 0.
        require(
            [HARDWARE, SOFTWARE].contains(&kind) && config <= LAST_CONFIG,
            Refusal::EventType,
        )?;
        let masked = [
            (options, OPTIONS),
            (number(&request, 24, 8), SAMPLE_TYPES),
            (number(&request, 32, 8), READ_FORMATS),
            (branches, BRANCH_TYPES),
        ];
        let bits_are_known = masked.iter().all(|(value, known)| value & !known == 0);
        require(
            bits_are_known && ZEROS.into_iter().all(is_zero),
            Refusal::Field,
        )?;
        // A branch filter that names no privilege level takes those of the event.
        let branches_of_hypervisor =
            branches != 0 && branches & 3 == 0 && options & EXCLUDE_HV == 0;
        let sees_kernel = options & EXCLUDE_KERNEL == 0
            || branches & BRANCH_KERNEL != 0
            || branches_of_hypervisor;
        require(level.0 <= 1 || !sees_kernel, Refusal::Kernel)?;
        // A sample that skids into the kernel would show its stack. Recent kernels refuse that at
        // level 2.
        if level.0 > 1 {
            request.attr[40..48]
                .copy_from_slice(&(options | EXCLUDE_CALLCHAIN_KERNEL).to_le_bytes());
        }
        Ok(Allowed(request))
    }

    /// Returns an event that records nothing, but needs all the privilege that this level gives.
    pub fn dummy(level: ParanoidLevel) -> Allowed {
        let options = DISABLED | EXCLUDE_HV | if level.0 <= 1 { 0 } else { EXCLUDE_KERNEL };
        let mut attr = [0; ATTR_SIZE];
        for (at, value) in [
            (0, SOFTWARE | SIZES[0] << 32),
            (8, LAST_CONFIG),
            (40, options),
        ] {
            attr[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        Allowed(Request {
            pid: 0,
            cpu: -1,
            group: -1,
            flags: FD_CLOEXEC,
            attr,
        })
    }

    pub fn request(&self) -> &Request {
        &self.0
    }
}
