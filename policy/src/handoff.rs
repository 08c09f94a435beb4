//! What the plugin tells the runner. It travels in an inherited memory file, so
//! the job's environment and arguments hold nothing of ours.

use crate::options::{Opt, RawOptions};
use std::fmt;
use std::str::FromStr;

/// The name by which the runner finds the memory file among its descriptors.
pub const MEMFD_NAME: &str = "slurm-nsys-handoff";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepId(pub u32);

impl StepId {
    pub const BATCH: StepId = StepId(0xffff_fffb);

    /// Whether srun launched it: not a batch, extern or interactive step.
    pub fn is_numbered(self) -> bool {
        self.0 <= 0xffff_fff0
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            StepId::BATCH => f.write_str("batch"),
            StepId(number) => number.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handoff {
    pub options: RawOptions,
    /// In a heterogeneous step, the id of this component.
    pub job: u32,
    pub step: StepId,
    pub rank: u32,
    /// The lowest profiled rank on this node.
    pub node_lead: u32,
    /// The descriptor through which the runner was started.
    pub runner_fd: i32,
    /// The program, where the runner took its place in the arguments (before Slurm 23.11).
    pub program: Option<Vec<u8>>,
    /// The policy's text, read on the host: the runner may start inside a container.
    pub policy: Option<String>,
    /// Parts of the request that the plugin found cannot be met.
    pub unmet: Vec<String>,
    /// Things that the user should know, though the request is met.
    pub notes: Vec<String>,
}

impl Handoff {
    /// `key=value` records, each ended by a NUL.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut put = |key: &str, value: &[u8]| out.extend([key.as_bytes(), b"=", value, b"\0"].concat());
        put("job", self.job.to_string().as_bytes());
        put("step", self.step.0.to_string().as_bytes());
        put("rank", self.rank.to_string().as_bytes());
        put("node-lead", self.node_lead.to_string().as_bytes());
        put("runner-fd", self.runner_fd.to_string().as_bytes());
        self.program.iter().for_each(|name| put("program", name));
        self.policy.iter().for_each(|text| put("policy", text.as_bytes()));
        self.unmet.iter().for_each(|text| put("unmet", text.as_bytes()));
        self.notes.iter().for_each(|text| put("note", text.as_bytes()));
        self.options.iter().for_each(|(opt, value)| put(opt.name(), value));
        out
    }

    /// Skips keys that it does not know: an upgrade may fall between plugin and runner.
    pub fn decode(bytes: &[u8]) -> Handoff {
        fn number<T: FromStr + Default>(text: String) -> T {
            text.parse().unwrap_or_default()
        }
        let mut handoff = Handoff::default();
        for (key, value) in bytes.split(|byte| *byte == 0).filter_map(split_record) {
            let text = String::from_utf8_lossy(value).into_owned();
            match key {
                b"job" => handoff.job = number(text),
                b"step" => handoff.step = StepId(number(text)),
                b"rank" => handoff.rank = number(text),
                b"node-lead" => handoff.node_lead = number(text),
                b"runner-fd" => handoff.runner_fd = number(text),
                b"program" => handoff.program = Some(value.to_vec()),
                b"policy" => handoff.policy = Some(text),
                b"unmet" => handoff.unmet.push(text),
                b"note" => handoff.notes.push(text),
                _ => Opt::named(key).into_iter().for_each(|opt| handoff.options.set(opt, value)),
            }
        }
        handoff
    }
}

fn split_record(record: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = record.iter().position(|byte| *byte == b'=')?;
    Some((&record[..at], &record[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_and_unknown_keys_are_skipped() {
        let mut options = RawOptions::new();
        options.set(Opt::Args, b"--a=b\nrank=9");
        options.set(Opt::Strict, b"");
        let handoff = Handoff {
            options,
            job: 7,
            step: StepId::BATCH,
            rank: 3,
            node_lead: 2,
            runner_fd: 11,
            program: Some(b"\xff =".to_vec()),
            policy: Some("version = 1\n".into()),
            unmet: vec!["a".into(), "b".into()],
            notes: vec!["c".into()],
        };
        let bytes = [b"later=1\0".to_vec(), handoff.encode()].concat();
        assert_eq!(Handoff::decode(&bytes), handoff);
    }
}
