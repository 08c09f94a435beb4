//! Tells from an event's kind and name what it means for the analysis.

use super::table::Kind;
use crate::kernel_names::is_nccl_kernel;
use crate::read::EventKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A kernel that computes.
    Kernel,
    /// A kernel of NCCL. It runs while it waits for the other ranks.
    Nccl,
    Graph,
    /// A GPU copies or sets memory.
    Copy,
    /// A CUDA call that launches a kernel or a graph.
    Launch,
    CopyCall,
    MemsetCall,
    CudaCall,
    Range,
    /// A range around a call of NCCL, from NCCL itself or from PyTorch.
    NcclRange,
    /// `MPI_Init`, whose end is the start of the work.
    MpiInit,
    Mpi,
    /// An OS call in which a thread sleeps until it is needed.
    OsSleep,
    /// An OS call that waits for a child process.
    OsWaitForChild,
    OsCall,
    Sample,
    PythonSample,
}

const SLEEPS: [&str; 9] = [
    "wait", "poll", "select", "sleep", "futex", "accept", "recv", "pause", "join",
];

/// NCCL's own ranges are called `NCCL:ncclSend`, or `ncclSend` if the capture has missed the start
/// of their domain. PyTorch's are called `nccl:all_reduce`.
fn is_of_nccl(range: &str) -> bool {
    let rest = range.strip_prefix("nccl").or(range.strip_prefix("NCCL"));
    rest.is_some_and(|rest| rest.starts_with(|c: char| c == ':' || c.is_ascii_uppercase()))
}

impl Role {
    pub fn of(kind: EventKind, name: &str) -> Role {
        let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        match kind {
            EventKind::Kernel if is_nccl_kernel(name) => Role::Nccl,
            EventKind::Kernel => Role::Kernel,
            EventKind::Graph => Role::Graph,
            EventKind::Memory => Role::Copy,
            EventKind::CudaCall if name.contains("Launch") && !name.contains("HostFunc") => {
                Role::Launch
            }
            EventKind::CudaCall if name.contains("Memcpy") => Role::CopyCall,
            EventKind::CudaCall if name.contains("Memset") => Role::MemsetCall,
            EventKind::CudaCall => Role::CudaCall,
            EventKind::NvtxRange if is_of_nccl(name) => Role::NcclRange,
            EventKind::NvtxRange => Role::Range,
            EventKind::MpiCall if name == "MPI_Init" || name == "MPI_Init_thread" => Role::MpiInit,
            EventKind::MpiCall => Role::Mpi,
            EventKind::OsCall if starts(&["wait"]) => Role::OsWaitForChild,
            EventKind::OsCall
                if name == "read" || SLEEPS.iter().any(|part| name.contains(part)) =>
            {
                Role::OsSleep
            }
            EventKind::OsCall => Role::OsCall,
            EventKind::Sample => Role::Sample,
            EventKind::PythonSample => Role::PythonSample,
        }
    }

    /// Returns the table in which such events are summed.
    pub fn table(self) -> Kind {
        match self {
            Role::Kernel | Role::Nccl | Role::Graph => Kind::CudaKernels,
            Role::Copy => Kind::CudaMemory,
            Role::Launch | Role::CopyCall | Role::MemsetCall | Role::CudaCall => Kind::CudaApi,
            Role::Range | Role::NcclRange => Kind::Nvtx,
            Role::MpiInit | Role::Mpi => Kind::Mpi,
            Role::OsSleep | Role::OsWaitForChild | Role::OsCall => Kind::OsCalls,
            Role::Sample => Kind::CpuFunctions,
            Role::PythonSample => Kind::PythonFunctions,
        }
    }

    pub fn is_on_gpu(self) -> bool {
        self.is_kernel() || self == Role::Copy
    }

    /// A graph counts as one kernel.
    pub fn is_kernel(self) -> bool {
        matches!(self, Role::Kernel | Role::Nccl | Role::Graph)
    }

    pub fn is_range(self) -> bool {
        matches!(self, Role::Range | Role::NcclRange)
    }

    /// Tells whether such a call gives a GPU work.
    pub fn submits(self) -> bool {
        matches!(self, Role::Launch | Role::CopyCall | Role::MemsetCall)
    }
}
