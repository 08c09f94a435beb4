//! Lists what a perf request may contain. The broker's capability switches the kernel's own checks
//! off, so these take their place. The allowed bits are listed in [`super::header`].

use super::header::*;
use super::{ATTR_SIZE, Request};
use crate::sample::ParanoidLevel;
use std::ops::Range;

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

/// The fields that must be zero. The last stands for all that follow `sample_max_stack`.
const ZEROS: [Range<usize>; 6] = [
    BP_TYPE,
    CONFIG1,
    CONFIG2,
    SAMPLE_REGS_INTR,
    AUX_WATERMARK,
    SAMPLE_MAX_STACK.end..ATTR_SIZE,
];

impl Request {
    fn get(&self, field: Range<usize>) -> u64 {
        self.attr[field]
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn set(&mut self, field: Range<usize>, value: u64) {
        let length = field.len();
        self.attr[field].copy_from_slice(&value.to_le_bytes()[..length]);
    }
}

impl Allowed {
    /// Checks every field of a request against the lists and the granted level.
    pub fn check(mut request: Request, level: ParanoidLevel) -> Result<Allowed, Refusal> {
        let require = |condition: bool, refusal| if condition { Ok(()) } else { Err(refusal) };
        let (size, options, branches) = (
            request.get(SIZE),
            request.get(OPTIONS),
            request.get(BRANCH_SAMPLE_TYPE),
        );
        let is_zero = |field: Range<usize>| request.attr[field].iter().all(|byte| *byte == 0);

        let is_known_size =
            size == ATTR_SIZE as u64 || SIZES.iter().any(|(_, known)| size == *known);
        require(
            is_known_size && is_zero(size as usize..ATTR_SIZE) && request.cpu >= -1,
            Refusal::Malformed,
        )?;
        require(
            request.group == -1 && request.flags & !PERF_FLAG_FD_CLOEXEC == 0,
            Refusal::Descriptor,
        )?;
        require(request.pid >= 0, Refusal::CpuWide)?;
        // Raw event codes are refused, because some count the other threads of a core, which needs
        // level 0. These two are the last events that only count.
        let last_event = match request.get(TYPE) {
            PERF_TYPE_HARDWARE => PERF_COUNT_HW_REF_CPU_CYCLES,
            PERF_TYPE_SOFTWARE => PERF_COUNT_SW_DUMMY,
            _ => return Err(Refusal::EventType),
        };
        require(request.get(CONFIG) <= last_event, Refusal::EventType)?;
        let lists = [
            (OPTIONS, OPTION_BITS),
            (SAMPLE_TYPE, SAMPLE_BITS),
            (READ_FORMAT, FORMAT_BITS),
            (BRANCH_SAMPLE_TYPE, BRANCH_BITS),
        ];
        let bits_are_known = lists.into_iter().all(|(field, known)| {
            known
                .iter()
                .fold(request.get(field), |rest, (_, bits)| rest & !bits)
                == 0
        });
        require(
            bits_are_known && ZEROS.into_iter().all(is_zero),
            Refusal::Field,
        )?;
        // A branch filter that names no privilege level takes those of the event.
        let names_a_level = branches & (PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_KERNEL) != 0;
        let branches_of_hypervisor = branches != 0 && !names_a_level && options & EXCLUDE_HV == 0;
        let sees_kernel = options & EXCLUDE_KERNEL == 0
            || branches & PERF_SAMPLE_BRANCH_KERNEL != 0
            || branches_of_hypervisor;
        require(level.0 <= 1 || !sees_kernel, Refusal::Kernel)?;
        // A sample that skids into the kernel would show its stack. Recent kernels refuse that at
        // level 2.
        if level.0 > 1 {
            request.set(OPTIONS, options | EXCLUDE_CALLCHAIN_KERNEL);
        }
        Ok(Allowed(request))
    }

    /// Returns an event that records nothing, but needs all the privilege that this level gives.
    pub fn dummy(level: ParanoidLevel) -> Allowed {
        let mut request = Request {
            pid: 0,
            cpu: -1,
            group: -1,
            flags: PERF_FLAG_FD_CLOEXEC,
            attr: [0; ATTR_SIZE],
        };
        request.set(TYPE, PERF_TYPE_SOFTWARE);
        request.set(SIZE, PERF_ATTR_SIZE_VER0);
        request.set(CONFIG, PERF_COUNT_SW_DUMMY);
        request.set(
            OPTIONS,
            DISABLED | EXCLUDE_HV | if level.0 <= 1 { 0 } else { EXCLUDE_KERNEL },
        );
        Allowed(request)
    }

    pub fn request(&self) -> &Request {
        &self.0
    }
}
