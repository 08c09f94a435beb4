//! What the user is told about a job: what happened, and what to do about it.
//!
//! The runner prints a notice as one line and stores it in the rank's manifest. The doctor shows
//! its cause and its fix apart. Code that needs to recognise a notice looks at its [`Code`], so
//! the wording is free to change.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Names a kind of notice. Manifests store the names in kebab case, so a name never changes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    // The request and the policy.
    RankOutOfRange,
    PolicyIgnored,
    PolicyDenies,
    PrepareFailed,
    HelperNote,
    /// Under `--nsys-strict`, a part of the request could not be met.
    RequestUnmet,

    // The choice of nsys.
    NsysNotFound,
    NsysUnusable,
    NsysTooOld,
    NsysTooNew,
    NsysOlderThanCuda,
    NsysDidNotStart,
    ImporterLacksLibrary,
    /// nsys would not start with a flag of `--nsys-args`.
    FlagRejected,

    // What can be traced and sampled.
    ApiNotTraced,
    /// The default APIs need a GPU driver, which the node lacks. The user did not ask for them.
    DefaultApiNotTraced,
    SamplingReduced,
    SamplesMissing,
    NoPythonSamples,
    ForksNotTraced,
    JuliaProfilerClash,
    ApptainerWritable,
    MpiLauncherDaemon,
    SecretsInEnvironment,
    /// A program runs without nsys, because the two would clash.
    ProgramNotTraced,
    /// A program has clashed with nsys, or may have.
    ProgramClashed,

    // GPUs.
    NoGpuMetrics,
    DcgmNotPaused,
    PersistenceOff,
    GpuNumberingAmbiguous,

    // Directories.
    ScratchSkipped,
    NoScratch,
    OutputUnwritable,
    OutputInContainer,
    ScratchLost,

    // The capture.
    ControlUnavailable,
    CollectionEndedEarly,
    WindowNeverOpened,
    WindowNotClosed,
    WindowsShared,
    LastEventsMayBeMissing,
    LeasesEndedEarly,
    ConvertedAgain,
    /// nsys converts in the step although it was asked not to.
    ConvertedAnyway,
    /// nsys hung, crashed or captured nothing, and left no raw capture that can be converted.
    NsysFailed,
    /// nsys hung or crashed, and left a raw capture. The fix says how to convert it.
    NsysFailedWithRawCapture,
    /// The capture is whole, but was not converted. The fix says how to convert it.
    NotConverted,

    // The task.
    ProgramDumpedCore,
    ExitStatusLost,
    /// The sweeper has found the task killed, and has not finished saving its data.
    RecoveryPending,
    TaskKilled,
    /// The task was killed, and left a raw capture. The fix says how to convert it.
    TaskKilledWithRawCapture,
    /// The runner could not start a thread, or has met a bug of its own.
    RunnerFailed,

    /// The notice comes from a release that had no codes, or that has a code which this one lacks.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The cause and the fix are each whole sentences. The fix is empty if there is nothing to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub code: Code,
    pub cause: String,
    pub fix: String,
}

impl Notice {
    pub fn new(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Notice {
        Notice {
            code,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Puts the consequence in front of the cause, as in "no GPU metrics on n1: this task has no
    /// GPU."
    pub fn with_consequence(self, consequence: &str) -> Notice {
        Notice {
            cause: format!("{consequence}: {}", self.cause),
            ..self
        }
    }

    /// Returns the notice as a rank on node `to` would give it, if it came from a rank on node
    /// `from`.
    pub fn moved(&self, from: &str, to: &str) -> Notice {
        let rename = |text: &str| text.replace(&format!("on {from}"), &format!("on {to}"));
        Notice::new(self.code, rename(&self.cause), rename(&self.fix))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.fix.is_empty() { "" } else { " " };
        write!(f, "{}{separator}{}", self.cause, self.fix)
    }
}

impl From<Notice> for String {
    fn from(notice: Notice) -> String {
        notice.to_string()
    }
}
