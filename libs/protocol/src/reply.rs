//! The helper's answer to `acquire`.

use crate::fields::{Reader, Writer};
use crate::sample::ParanoidLevel;

/// The reply's last field. The socket stays open after it, for as long as the leases are held.
pub const END: &[u8] = b"end=\0";
/// The helper sends this later if it ends the leases before the runner does.
pub const EXPIRED: &[u8] = b"expired=\0";

/// What the task was granted. Each `no_*` field says why a resource is missing, as a clause such as
/// "the policy does not let you pause DCGM".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// Why the request failed as a whole.
    pub error: Option<String>,
    /// Whether the deciding rule says `allow = false`.
    pub denied: bool,
    pub max_ranks: Option<u32>,
    /// The resources that this task now holds.
    pub leases: Vec<String>,
    /// The level that the broker grants. Its socket is sent with one more byte after [`END`], which
    /// the runner reads.
    pub job_perf: Option<ParanoidLevel>,
    pub no_persistence: Option<String>,
    pub no_dcgm: Option<String>,
    pub no_counters: Option<String>,
    pub no_perf: Option<String>,
    /// Problems that the helper worked around, so that the task lost nothing.
    pub notes: Vec<String>,
}

impl Reply {
    pub fn failed(error: String) -> Reply {
        Reply {
            error: Some(error),
            ..Reply::default()
        }
    }

    pub fn write(&self, out: &mut Writer) {
        out.each("error", &self.error);
        out.text("denied", self.denied);
        out.each("max-ranks", self.max_ranks);
        out.each("lease", &self.leases);
        out.each("job-perf", self.job_perf);
        out.each("no-persistence", &self.no_persistence);
        out.each("no-dcgm", &self.no_dcgm);
        out.each("no-counters", &self.no_counters);
        out.each("no-perf", &self.no_perf);
        out.each("aside", &self.notes);
    }

    pub fn read(fields: &Reader) -> Reply {
        Reply {
            error: fields.one("error"),
            denied: fields.one("denied").unwrap_or(false),
            max_ranks: fields.one("max-ranks"),
            leases: fields.all("lease"),
            job_perf: fields.one("job-perf").map(ParanoidLevel),
            no_persistence: fields.one("no-persistence"),
            no_dcgm: fields.one("no-dcgm"),
            no_counters: fields.one("no-counters"),
            no_perf: fields.one("no-perf"),
            notes: fields.all("aside"),
        }
    }
}
