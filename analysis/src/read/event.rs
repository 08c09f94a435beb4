//! The interface between the reader and the analyses.

use serde::{Deserialize, Serialize};
use std::io;

/// Stands for the name of an event that has none.
pub const UNNAMED: &str = "(no name)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    Kernel,
    /// A GPU copied or set memory.
    Memory,
    /// A GPU ran a CUDA graph, and nsys did not record the kernels inside it.
    Graph,
    CudaCall,
    NvtxRange,
    MpiCall,
    OsCall,
    /// A CPU sample, which is named after the function that ran. It ends when it starts.
    Sample,
    /// The same for a Python function.
    PythonSample,
}

/// Says where in its process an event happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Thread(u32),
    /// The GPU that CUDA knows by this number.
    Device(i64),
    Unknown,
}

/// The ranks that take part in a collective MPI call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Communicator {
    /// This number is the same in all captures for communicators that have the same members.
    pub members: u32,
    /// The number of members, or 0 if the export does not tell.
    pub size: u32,
}

/// Something that a thread or a GPU did. `N` is what the sink has made of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<N> {
    pub kind: EventKind,
    pub name: N,
    /// Times are in nanoseconds since the start of the capture.
    pub start: i64,
    pub end: i64,
    /// A range, an MPI call or a kernel had not ended when the capture did.
    pub is_open: bool,
    /// The process id, if the export has it.
    pub process: Option<u32>,
    pub location: Location,
    /// The CUDA stream of work on a GPU, if the export has it.
    pub stream: Option<u32>,
    /// The size of a copy, or of an MPI call's buffer. It is 0 for all other kinds.
    pub bytes: i64,
    /// A CUDA call and the GPU work that it has launched share this number within their process.
    pub correlation: Option<u32>,
    /// This is set for a collective MPI call.
    pub communicator: Option<Communicator>,
}

/// Receives the events of one capture.
pub trait EventSink {
    /// What the sink wants to get in place of an event's name, such as an index.
    type Name: Copy;

    /// Translates a name. The reader remembers only some answers, so it may ask about a name again.
    fn name(&mut self, kind: EventKind, name: &str) -> Self::Name;

    /// Takes one event. An error ends the reading.
    fn add(&mut self, event: Event<Self::Name>) -> io::Result<()>;
}

/// nsys packs a process id and a thread id into one number, with this many bits for each.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

/// Returns the process id in a `globalPid` or a `globalTid`.
pub(super) fn process_of(global_id: i64) -> u32 {
    (global_id >> ID_BITS & ID_MASK) as u32
}

pub(super) fn thread_of(global_tid: i64) -> u32 {
    (global_tid & ID_MASK) as u32
}

impl<N> Event<N> {
    pub fn duration(&self) -> i64 {
        self.end.saturating_sub(self.start)
    }

    /// Makes an event of a CPU thread. If either of its times is missing, it takes no time.
    pub(super) fn on_thread(
        kind: EventKind,
        name: N,
        [start, end]: [Option<i64>; 2],
        global_tid: Option<i64>,
    ) -> Event<N> {
        let start = start.or(end).unwrap_or(0);
        Event {
            kind,
            name,
            start,
            end: end.unwrap_or(start),
            is_open: false,
            process: global_tid.map(process_of),
            location: global_tid.map_or(Location::Unknown, |id| Location::Thread(thread_of(id))),
            stream: None,
            bytes: 0,
            correlation: None,
            communicator: None,
        }
    }
}
