//! What the plugin tells the runner. It travels in an inherited memory file, so
//! the job's environment and arguments hold nothing of ours.

use crate::fields::{Reader, Writer};
use crate::file::ComputeCapability;
use crate::options::RawOptions;
use crate::reply::Reply;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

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

pub fn mount_namespace() -> Option<u64> {
    Some(std::fs::metadata("/proc/self/ns/mnt").ok()?.ino())
}

/// As in a rootless container, whose uid 0 has no privilege on the node.
pub fn is_in_user_namespace() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
}

/// A folder above the reports, opened before the task could enter a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostFolder {
    pub fd: i32,
    pub path: PathBuf,
    /// How many components of the output pattern it stands for.
    pub depth: usize,
    /// The mount namespace in which it has that path.
    pub namespace: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handoff {
    pub options: RawOptions,
    /// In a heterogeneous step, the id of this component.
    pub job: u32,
    pub step: StepId,
    pub rank: u32,
    pub node: String,
    /// Its number among the tasks on this node.
    pub local_task: u32,
    /// How many profiled ranks of the step come before it.
    pub position: u32,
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
    /// The socket that the helper watches. The leases last until it is closed.
    pub lease_fd: Option<i32>,
    pub reply: Reply,
    /// The UUIDs of the task's GPUs, if they were probed.
    pub gpus: Vec<String>,
    /// The PCI addresses of the task's GPUs, if metrics can be asked of them.
    pub metrics_gpus: Vec<String>,
    /// That of the oldest GPU that the task can open.
    pub capability: Option<ComputeCapability>,
    /// The driver's CUDA release: 12080 is 12.8.
    pub driver_cuda: Option<u32>,
    /// How many of the step's ranks on this node are profiled, and how many are not.
    pub profiled_here: u32,
    pub unprofiled_here: u32,
    /// The memory file in which runners tell the sweeper where they work.
    pub trail_fd: Option<i32>,
    /// The memory file in which tasks leave the answers of nsys and NVML for each other.
    pub answers_fd: Option<i32>,
    pub host_folder: Option<HostFolder>,
    /// An unbound socket in the host's network namespace, on which the runner listens for start and stop commands.
    pub control_fd: Option<i32>,
    /// The socket through which runners send their directories to the sweeper.
    pub pins_fd: Option<i32>,
    /// The sweeper's mount namespace. A runner in any other cannot rely on paths to name its directories.
    pub sweeper_namespace: Option<u64>,
}

impl Handoff {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.text("job", self.job);
        out.text("step", self.step.0);
        out.text("rank", self.rank);
        out.text("node", &self.node);
        out.each("gpu", &self.gpus);
        out.text("local-task", self.local_task);
        out.text("position", self.position);
        out.text("node-lead", self.node_lead);
        out.text("runner-fd", self.runner_fd);
        self.program
            .iter()
            .for_each(|name| out.bytes("program", name));
        out.each("policy", &self.policy);
        out.each("unmet", &self.unmet);
        out.each("note", &self.notes);
        out.each("lease-fd", self.lease_fd);
        out.each("metrics-gpu", &self.metrics_gpus);
        out.each(
            "capability",
            self.capability
                .map(|ComputeCapability(major, minor)| format!("{major}.{minor}")),
        );
        out.each("driver-cuda", self.driver_cuda);
        out.text("profiled-here", self.profiled_here);
        out.text("unprofiled-here", self.unprofiled_here);
        out.each("trail-fd", self.trail_fd);
        out.each("answers-fd", self.answers_fd);
        out.each("control-fd", self.control_fd);
        out.each("pins-fd", self.pins_fd);
        out.each("sweeper-namespace", self.sweeper_namespace);
        if let Some(folder) = &self.host_folder {
            out.text("folder-fd", folder.fd);
            out.bytes("folder", folder.path.as_os_str().as_bytes());
            out.text("folder-depth", folder.depth);
            out.text("folder-namespace", folder.namespace);
        }
        self.reply.write(&mut out);
        self.options.write(&mut out);
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Handoff {
        let fields = Reader(bytes);
        let number = |key| fields.one(key).unwrap_or(0);
        let host_folder = || {
            Some(HostFolder {
                fd: fields.one("folder-fd")?,
                path: OsStr::from_bytes(fields.bytes("folder")?).into(),
                depth: fields.one("folder-depth")?,
                namespace: fields.one("folder-namespace")?,
            })
        };
        Handoff {
            options: RawOptions::read(&fields),
            job: number("job"),
            step: StepId(number("step")),
            rank: number("rank"),
            node: fields.one("node").unwrap_or("this node".into()),
            gpus: fields.all("gpu"),
            local_task: number("local-task"),
            position: number("position"),
            node_lead: number("node-lead"),
            runner_fd: fields.one("runner-fd").unwrap_or(-1),
            program: fields.bytes("program").map(<[u8]>::to_vec),
            policy: fields.one("policy"),
            unmet: fields.all("unmet"),
            notes: fields.all("note"),
            lease_fd: fields.one("lease-fd"),
            reply: Reply::read(&fields),
            metrics_gpus: fields.all("metrics-gpu"),
            capability: fields
                .one::<String>("capability")
                .and_then(|text| text.try_into().ok()),
            driver_cuda: fields.one("driver-cuda"),
            profiled_here: number("profiled-here"),
            unprofiled_here: number("unprofiled-here"),
            trail_fd: fields.one("trail-fd"),
            answers_fd: fields.one("answers-fd"),
            host_folder: host_folder(),
            control_fd: fields.one("control-fd"),
            pins_fd: fields.one("pins-fd"),
            sweeper_namespace: fields.one("sweeper-namespace"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Opt;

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
            node: "n1".into(),
            gpus: vec!["GPU-1".into()],
            local_task: 1,
            position: 4,
            lease_fd: Some(12),
            reply: Reply {
                denied: true,
                max_ranks: Some(8),
                leases: vec!["dcgm".into()],
                ..Reply::failed("e".into())
            },
            metrics_gpus: vec!["0000:07:00.0".into()],
            capability: Some(ComputeCapability(7, 5)),
            driver_cuda: Some(12080),
            profiled_here: 2,
            unprofiled_here: 5,
            trail_fd: Some(13),
            answers_fd: Some(15),
            host_folder: Some(HostFolder {
                fd: 14,
                path: "/home".into(),
                depth: 2,
                namespace: 9,
            }),
            control_fd: Some(16),
            pins_fd: Some(17),
            sweeper_namespace: Some(8),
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
