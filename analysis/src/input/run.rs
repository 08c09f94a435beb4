//! Tells one run from another by its manifests, and describes it.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_node::nsys::masking::masked_command;
use slurm_nsys_protocol::text::clean;
use std::fmt;

const MAX_NAME_CHARS: usize = 60;

/// Names the step of a rank, such as `123.0`, or `123.0r1` after the job was requeued.
pub fn step_name(manifest: &Manifest) -> String {
    name(manifest.job, &manifest.step, manifest.restart)
}

fn name(job: impl fmt::Display, step: &str, restart: u32) -> String {
    match restart {
        0 => format!("{job}.{step}"),
        _ => format!("{job}.{step}r{restart}"),
    }
}

/// One step of a job. Manifests of earlier releases have only the first three fields, and the
/// program without its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub job: u32,
    pub step: String,
    pub restart: u32,
    pub array_job: Option<u32>,
    pub array_task: Option<u32>,
    pub job_name: Option<String>,
    /// When the first rank started, in seconds since 1970.
    pub started: Option<i64>,
    /// The command of the lowest rank.
    pub command: Vec<String>,
}

impl Run {
    /// Takes the manifests of one step, the lowest rank first.
    pub fn of<'a>(mut manifests: impl Iterator<Item = &'a Manifest>) -> Option<Run> {
        let first = manifests.next()?;
        let program = [&first.program]
            .into_iter()
            .filter(|program| !program.is_empty());
        // The runner has masked these, but this release may know more secrets than that one did.
        Some(Run {
            job: first.job,
            step: first.step.clone(),
            restart: first.restart,
            array_job: first.array_job,
            array_task: first.array_task,
            job_name: first
                .job_name
                .as_ref()
                .map(|name| masked_command([name]).concat()),
            started: manifests
                .filter_map(|own| own.started)
                .chain(first.started)
                .min(),
            command: match first.command.is_empty() {
                true => masked_command(program),
                false => masked_command(&first.command),
            },
        })
    }

    pub fn step_name(&self) -> String {
        name(self.job, &self.step, self.restart)
    }

    /// Names the step as squeue does, which is `9_2.0` in an array.
    pub fn id(&self) -> String {
        let id = match self.array_job.zip(self.array_task) {
            Some((job, task)) => name(format!("{job}_{task}"), &self.step, self.restart),
            None => self.step_name(),
        };
        clean(&id, MAX_NAME_CHARS)
    }

    /// Returns the command with quotes where it needs them, and without the program's directory.
    pub fn short_command(&self) -> String {
        let program = self
            .command
            .first()
            .and_then(|path| path.rsplit('/').next());
        let words = program
            .into_iter()
            .chain(self.command.iter().skip(1).map(String::as_str));
        let quoted = |word: &str| match word.is_empty() || word.contains(char::is_whitespace) {
            true => shlex::try_quote(word).map_or(word.into(), String::from),
            false => word.to_owned(),
        };
        clean(&Vec::from_iter(words.map(quoted)).join(" "), usize::MAX)
    }

    /// Formats seconds since 1970 in this machine's time zone.
    pub fn date(seconds: i64) -> Option<String> {
        let time = Timestamp::from_second(seconds)
            .ok()?
            .to_zoned(TimeZone::system());
        Some(time.strftime("%Y-%m-%d %H:%M").to_string())
    }

    /// Describes the run in a line, of which the command takes at most `limit` characters.
    pub fn describe(&self, limit: usize) -> String {
        let mut text = format!("Job {}", self.id());
        text.extend(
            self.job_name
                .as_ref()
                .map(|name| format!(" ({})", clean(name, MAX_NAME_CHARS))),
        );
        text.extend(
            self.started
                .and_then(Run::date)
                .map(|date| format!(", {date}")),
        );
        text.extend(
            (!self.command.is_empty())
                .then(|| format!(": {}", clean(&self.short_command(), limit))),
        );
        text
    }
}
