//! Notes what a worker had begun and not finished when its capture ended.

use super::model::{Ending, Unfinished};
use super::names::{LabelId, Names};
use super::record::Record;
use super::role::Role;

/// The label and the start of an event.
type Begun = Option<(LabelId, i64)>;

#[derive(Clone, Copy)]
pub struct End {
    pub of_capture: i64,
    /// The end of the last event of any process. A kernel that is missing after that proves no
    /// hang, since all else is missing too.
    pub of_events: i64,
}

#[derive(Default)]
pub struct Watch {
    call: Begun,
    range: Begun,
    /// nsys records a kernel only when it ends. So the trace of a hang in NCCL is the launch of a
    /// kernel that never shows. This is the latest such launch, with its correlation id.
    nccl_launch: Option<(u32, LabelId, i64)>,
    last_communication: Option<i64>,
    longest_call_ns: Option<i64>,
    last_kernel_start: i64,
}

impl Watch {
    #[inline]
    pub fn add(&mut self, record: &Record, role: Role, is_on_main_thread: bool) {
        let begun = Some((record.label, record.start));
        match role {
            Role::Mpi | Role::Nccl if record.is_open() => self.call = begun,
            Role::Mpi | Role::Nccl => {
                self.last_communication = self.last_communication.max(Some(record.end));
                self.longest_call_ns = self.longest_call_ns.max(Some(record.duration()));
            }
            Role::Range | Role::NcclRange if record.is_open() && is_on_main_thread => {
                self.range = begun
            }
            _ => {}
        }
        if role.is_kernel() {
            self.nccl_launch
                .take_if(|(correlation, ..)| *correlation == record.link);
            self.last_kernel_start = record.start;
        }
    }

    /// Notes a launch inside the range of an NCCL call, which has this label.
    pub fn add_nccl_launch(&mut self, record: &Record, range: LabelId) {
        self.nccl_launch = Some((record.link, range, record.start));
    }

    pub fn finish(self, end: End, names: &Names) -> Ending {
        let unfinished = |until: i64| {
            move |(label, start): (LabelId, i64)| Unfinished {
                name: names.label(label).text.clone(),
                for_ns: until - start,
            }
        };
        let launch = self
            .nccl_launch
            .map(|(_, label, start)| (label, start.max(self.last_kernel_start)));
        Ending {
            call: self
                .call
                .map(unfinished(end.of_capture))
                .or(launch.map(unfinished(end.of_events))),
            range: self.range.map(unfinished(end.of_capture)),
            silent_ns: self.last_communication.map(|last| end.of_capture - last),
            longest_call_ns: self.longest_call_ns,
            capture_ns: end.of_capture,
        }
    }
}
