//! Declares the value types of the policy file, each of which is checked as it is read.

use serde::Deserialize;
use slurm_nsys_protocol::sample::ParanoidLevel;
use slurm_nsys_protocol::text::{quote, unknown};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub(super) struct Version;

impl TryFrom<i64> for Version {
    type Error = String;

    fn try_from(version: i64) -> Result<Self, String> {
        match version {
            1 => Ok(Version),
            _ => Err(format!(
                "this slurm-nsys knows only version 1, not {version}."
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AbsolutePath(PathBuf);

impl AbsolutePath {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<String> for AbsolutePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.starts_with('/') && !text.contains('\0') {
            return Ok(AbsolutePath(text.into()));
        }
        Err(format!(
            "{} is not an absolute path. Start it with /.",
            quote(&text)
        ))
    }
}

/// The name of one systemd unit. It cannot be taken for a flag, a path or a glob.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Unit(String);

impl Unit {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Unit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed) {
            return Ok(Unit(text));
        }
        Err(format!(
            "{} is not a systemd unit. Write it as \"name.service\".",
            quote(&text)
        ))
    }
}

/// The argument of `dcgmi --host`. It cannot be taken for a flag.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct DcgmHost(pub String);

impl TryFrom<String> for DcgmHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with('-') && text.chars().all(|c| c.is_ascii_graphic())
        {
            return Ok(DcgmHost(text));
        }
        Err(format!(
            "{} is not a DCGM host. Write it as \"localhost:5555\" or \"unix:///path\".",
            quote(&text)
        ))
    }
}

/// Which jobs get something that affects the whole node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum When {
    #[default]
    Never,
    Exclusive,
    Always,
}

impl TryFrom<String> for When {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "never" => Ok(When::Never),
            "exclusive" => Ok(When::Exclusive),
            "always" => Ok(When::Always),
            _ => Err(unknown("value", &text, &["never", "exclusive", "always"])),
        }
    }
}

/// A `perf_event_paranoid` level from `LOWEST` to 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i32")]
pub struct Level<const LOWEST: i32>(ParanoidLevel);

impl<const LOWEST: i32> Level<LOWEST> {
    pub fn level(self) -> ParanoidLevel {
        self.0
    }
}

impl<const LOWEST: i32> TryFrom<i32> for Level<LOWEST> {
    type Error = String;

    fn try_from(level: i32) -> Result<Self, String> {
        if (LOWEST..=2).contains(&level) {
            return Ok(Level(ParanoidLevel(level)));
        }
        Err(format!(
            "level {level} cannot be granted here. Choose one from {LOWEST} to 2."
        ))
    }
}
