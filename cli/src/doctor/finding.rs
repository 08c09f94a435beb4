//! Defines the result of a check, and the order in which results are shown.

use serde::Serialize;
use slurm_nsys_job::notice::Notice;
use slurm_nsys_protocol::text::clean;

/// A text is cut after this many characters, which is enough for the UUIDs of all GPUs of a large
/// node.
const MAX_TEXT_CHARS: usize = 2000;

/// Says how bad a finding is. A worse state compares as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Profiling, or something that the policy promises, does not work. Only this makes the exit
    /// status 1.
    Problem,
    /// Profiling works, with a limit or a risk.
    Warning,
    /// The check got no answer.
    Unknown,
    /// Nothing is wrong, but it is worth knowing.
    Note,
    Ok,
}

impl State {
    pub fn name(self) -> &'static str {
        ["problem", "warning", "unknown", "note", "ok"][self as usize]
    }

    pub fn problem_if(is_broken: bool) -> State {
        if is_broken {
            State::Problem
        } else {
            State::Warning
        }
    }
}

/// Says who can apply a fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Who {
    User,
    Operator,
}

macro_rules! checks {
    ($($check:ident = $id:literal,)*) => {
        /// Identifies a check. Findings of one state are shown in this order, so a cause comes
        /// before its effects, and what is certain before what is only likely.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Check {
            $(#[serde(rename = $id)] $check,)*
        }

        impl Check {
            /// The id of each check. Scripts rely on the ids, so they never change.
            pub const IDS: &[&str] = &[$($id),*];
        }
    };
}

checks! {
    Sudo = "sudo",
    SlurmConfig = "slurm.config",
    PluginListed = "plugin.listed",
    PluginVersion = "plugin.version",
    Programs = "programs",
    PolicyFile = "policy.file",
    PolicyGrant = "policy.grant",
    NsysFound = "nsys.found",
    NsysVersion = "nsys.version",
    NsysArguments = "nsys.arguments",
    Julia = "julia.cuda",
    GpuVisible = "gpu.visible",
    Scratch = "scratch",
    PluginOrder = "plugin.order",
    SlurmTracking = "slurm.tracking",
    Helper = "helper",
    Timer = "timer",
    Leases = "leases",
    GpuDriver = "gpu.driver",
    GpuCounters = "gpu.counters",
    DcgmExporter = "dcgm.exporter",
    DcgmEngine = "dcgm.engine",
    NsysImporter = "nsys.importer",
    NsysDriver = "nsys.driver",
    SlurmSignals = "slurm.signals",
    Perf = "perf",
    GpuMetrics = "gpu.metrics",
    GpuPersistence = "gpu.persistence",
    SlurmTmpfs = "slurm.tmpfs",
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: Check,
    pub state: State,
    pub evidence: String,
    pub fix: Option<String>,
    pub who: Option<Who>,
}

impl Check {
    pub fn id(self) -> &'static str {
        Check::IDS[self as usize]
    }

    /// Makes a finding. All findings are made here, so that all text from outside is cleaned of
    /// control characters.
    pub fn is(self, state: State, evidence: impl AsRef<str>) -> Finding {
        Finding {
            id: self,
            state,
            evidence: clean(evidence.as_ref(), MAX_TEXT_CHARS),
            fix: None,
            who: None,
        }
    }

    pub fn ok(self, evidence: impl AsRef<str>) -> Finding {
        self.is(State::Ok, evidence)
    }

    /// Makes a finding from the notice that a job would print.
    pub fn with_notice(self, state: State, who: Who, notice: Notice) -> Finding {
        self.is(state, notice.cause).fix(who, notice.fix)
    }

    /// Makes the finding of a check that got no answer. `why` is a clause with no full stop.
    pub fn unanswered(self, why: &str) -> Finding {
        self.is(State::Unknown, format!("not checked: {why}.")).fix(
            Who::User,
            "Try again, and tell your operators if it stays so.",
        )
    }
}

impl Finding {
    pub fn fix(self, who: Who, fix: impl AsRef<str>) -> Finding {
        Finding {
            fix: Some(clean(fix.as_ref(), MAX_TEXT_CHARS)),
            who: Some(who),
            ..self
        }
    }

    pub fn needs_attention(&self) -> bool {
        self.state < State::Note
    }
}

/// Sorts the worst findings first. Findings that need no attention keep their order, which is by
/// subject.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| {
        (
            finding.state,
            finding.needs_attention().then_some(finding.id),
        )
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_decides_first_and_then_the_nearness_to_the_cause() {
        let mut findings = [
            Check::Perf.ok(""),
            Check::Sudo.ok(""),
            Check::Perf.is(State::Warning, ""),
            Check::DcgmExporter.is(State::Warning, ""),
            Check::Timer.is(State::Problem, ""),
        ];
        sort(&mut findings);
        assert_eq!(
            findings.map(|finding| finding.id.id()),
            ["timer", "dcgm.exporter", "perf", "perf", "sudo"]
        );
    }

    #[test]
    fn the_manual_lists_every_id() {
        let manual = include_str!("../../../docs/doctor.md");
        for id in Check::IDS {
            assert!(manual.contains(&format!("\n| `{id}` |")), "{id}");
        }
    }
}
