//! Relates the scopes of CPU sampling to the `perf_event_paranoid` levels that allow them.

use crate::text::unknown;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A value of `kernel.perf_event_paranoid`. A lower level allows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ParanoidLevel(pub i32);

impl ParanoidLevel {
    pub const FILE: &str = "/proc/sys/kernel/perf_event_paranoid";

    /// Reads the node's level. Returns `None` if the kernel has no perf events.
    pub fn read() -> Option<ParanoidLevel> {
        let text = std::fs::read_to_string(Self::FILE).ok()?;
        text.trim().parse().ok().map(ParanoidLevel)
    }

    /// Returns the narrowest policy key that can grant this level.
    pub fn policy_key(self) -> &'static str {
        if self.0 >= 1 {
            "perf_job_level"
        } else {
            "perf_node_level"
        }
    }

    /// Returns the widest scope that this level allows.
    pub fn allows(self) -> Sample {
        match self.0 {
            ..=0 => Sample::System,
            1 => Sample::Kernel,
            2 => Sample::User,
            _ => Sample::None,
        }
    }
}

impl fmt::Display for ParanoidLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The scope of CPU sampling. Each scope includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sample {
    None,
    #[default]
    User,
    Kernel,
    System,
}

const NAMES: [&str; 4] = ["none", "user", "kernel", "system"];

impl Sample {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// Returns the highest level at which this scope works, or `None` if it works at any.
    pub fn needs(self) -> Option<ParanoidLevel> {
        match self {
            Sample::None => None,
            Sample::User => Some(ParanoidLevel(2)),
            Sample::Kernel => Some(ParanoidLevel(1)),
            Sample::System => Some(ParanoidLevel(0)),
        }
    }
}

impl FromStr for Sample {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Sample::None, Sample::User, Sample::Kernel, Sample::System]
            .into_iter()
            .find(|scope| scope.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| unknown("scope", text, &NAMES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_works_at_the_level_it_needs_and_no_higher() {
        for name in ["User", "KERNEL", " system"] {
            let scope: Sample = name.parse().unwrap();
            let level = scope.needs().unwrap();
            assert_eq!(level.allows(), scope);
            assert!(ParanoidLevel(level.0 + 1).allows() < scope);
        }
    }
}
