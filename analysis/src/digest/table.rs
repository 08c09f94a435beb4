//! The summary's tables, and the figures in one of their rows.

use serde::{Deserialize, Serialize};

/// The name of the row that sums all names beyond a limit.
pub const OTHERS: &str = "(other names)";

/// Identifies a table. Tables are shown in this order.
///
/// A new table needs a new `CACHE_TAG` in `digest/mod.rs`. Otherwise it stays empty for every
/// report that is cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    CudaKernels,
    CudaMemory,
    CudaApi,
    Nvtx,
    Mpi,
    OsCalls,
    CpuFunctions,
    PythonFunctions,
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
            Kind::PythonFunctions => "Python functions",
        }
    }

    pub fn unit(self) -> Unit {
        if matches!(self, Kind::CpuFunctions | Kind::PythonFunctions) {
            Unit::Samples
        } else {
            Unit::Ns
        }
    }

    /// If such a table has rows, nsys's warning that it recorded no CUDA event is left out.
    pub fn proves_cuda_tracing(self) -> bool {
        matches!(self, Kind::CudaKernels | Kind::CudaMemory | Kind::CudaApi)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Samples,
}

/// The sums of the events that share a name. A sample counts as an event of length 1.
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

impl std::iter::Sum for Stat {
    fn sum<I: Iterator<Item = Stat>>(stats: I) -> Stat {
        let mut sum = Stat::default();
        for stat in stats {
            sum.add(stat);
        }
        sum
    }
}
