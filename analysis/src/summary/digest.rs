//! All that the summary needs of one report. It is small, so it is what the cache keeps.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The row that sums the names beyond a limit.
pub const OTHERS: &str = "(other names)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    CudaKernels,
    CudaMemory,
    CudaApi,
    Nvtx,
    Mpi,
    OsCalls,
    CpuFunctions,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Kind::CudaKernels => "CUDA kernels",
            Kind::CudaMemory => "Memory copies",
            Kind::CudaApi => "CUDA API calls",
            Kind::Nvtx => "NVTX ranges",
            Kind::Mpi => "MPI calls",
            Kind::OsCalls => "OS calls",
            Kind::CpuFunctions => "CPU functions",
        }
    }

    pub fn unit(self) -> Unit {
        if self == Kind::CpuFunctions {
            Unit::Samples
        } else {
            Unit::Ns
        }
    }

    pub fn is_cuda(self) -> bool {
        matches!(self, Kind::CudaKernels | Kind::CudaMemory | Kind::CudaApi)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Samples,
}

/// The events of one name. A sample counts as an event of length 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub count: u64,
    pub total: i64,
    pub shortest: i64,
    pub longest: i64,
    pub bytes: i64,
}

impl Stat {
    pub fn one(length: i64, bytes: i64) -> Stat {
        Stat {
            count: 1,
            total: length,
            shortest: length,
            longest: length,
            bytes,
        }
    }

    pub fn add(&mut self, other: Stat) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.count = self.count.saturating_add(other.count);
            self.total = self.total.saturating_add(other.total);
            self.bytes = self.bytes.saturating_add(other.bytes);
            self.shortest = self.shortest.min(other.shortest);
            self.longest = self.longest.max(other.longest);
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// While any of the GPUs worked.
    pub any: i64,
    pub by_device: BTreeMap<i64, i64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub node: Option<String>,
    pub elapsed: Option<i64>,
    pub busy: Option<Busy>,
    pub has_gpu_metrics: bool,
    /// Only those with rows.
    pub tables: BTreeMap<Kind, Vec<(String, Stat)>>,
    /// The export's tables that hold events which are not summarised.
    pub other_events: Vec<String>,
    /// Its warnings and errors, in the words of nsys. `None` if the export leaves them out.
    pub diagnostics: Option<Vec<String>>,
    /// What the figures leave out.
    pub caveats: Vec<String>,
}
