//! What the plugin tells `prepare` and the runner.
//!
//! Each part has one writer. The plugin makes the [`TaskSpec`] and opens the [`Descriptors`],
//! `prepare` answers with [`Prepared`], and the runner receives all of it as a [`Handoff`] in an
//! inherited memory file. So the job's environment and arguments hold nothing of ours.
//!
//! A package upgrade can fall between the writer and the reader. Keys may be added, but never
//! renamed.

use crate::notice::{Code, Notice};
use slurm_nsys_protocol::fields::{Reader, Writer};
use slurm_nsys_protocol::gpu::ComputeCapability;
use slurm_nsys_protocol::options::RawOptions;
use slurm_nsys_protocol::reply::Reply;
use slurm_nsys_protocol::step::StepId;
use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The name by which the runner finds the memory file among its descriptors.
pub const MEMFD_NAME: &str = "slurm-nsys-handoff";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handoff {
    pub spec: TaskSpec,
    pub prepared: Prepared,
    pub descriptors: Descriptors,
    pub notices: EarlyNotices,
}

/// What the plugin knows about one task, from Slurm and from the policy file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskSpec {
    pub options: RawOptions,
    /// In a heterogeneous step, this is the id of the task's own component.
    pub job: u32,
    pub step: StepId,
    pub rank: u32,
    pub node: String,
    /// The task's number among the step's tasks on this node.
    pub local_task: u32,
    /// The number of profiled ranks of the step that come before this one.
    pub position: u32,
    /// The lowest profiled rank on this node.
    pub first_rank_on_node: u32,
    /// The number of the step's ranks on this node that are profiled.
    pub profiled_here: u32,
    pub unprofiled_here: u32,
    /// The program's name, if the runner has replaced it in the arguments, as before Slurm 23.11.
    pub program: Option<Vec<u8>>,
    /// The policy's text. It is read on the host, because the runner may start inside a container.
    pub policy: Option<String>,
    /// The file that has srun's stderr, if srun runs in a batch job.
    pub job_output: Option<Vec<u8>>,
}

/// What `prepare` has learned from NVML and from the helper. It is empty if `prepare` did not run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prepared {
    pub reply: Reply,
    /// The UUIDs of the task's GPUs, if they were probed.
    pub gpus: Vec<String>,
    /// The PCI addresses of the GPUs whose metrics the task may collect.
    pub metrics_gpus: Vec<String>,
    /// The compute capability of the oldest GPU that the task can open.
    pub oldest_gpu: Option<ComputeCapability>,
    /// The driver's CUDA release, where 12080 means 12.8.
    pub driver_cuda: Option<u32>,
}

/// The numbers of the descriptors that the runner inherits from the plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Descriptors {
    /// The runner's own executable, through which it was started.
    pub runner: Option<RawFd>,
    /// The socket that the helper watches. The leases last until it is closed.
    pub lease: Option<RawFd>,
    /// The memory file in which runners tell the sweeper where they work.
    pub recovery: Option<RawFd>,
    /// The memory file to which a runner writes if it needs the sweeper although it is not killed.
    pub sweep_request: Option<RawFd>,
    /// The memory file in which tasks leave the answers of nsys and NVML for each other.
    pub probe_cache: Option<RawFd>,
    /// An unbound socket in the host's network namespace, on which the runner listens for start and
    /// stop commands.
    pub control: Option<RawFd>,
    /// The socket through which runners send their directories to the sweeper.
    pub pins: Option<RawFd>,
    /// The sweeper's mount namespace. A runner in any other cannot rely on paths to name its
    /// directories.
    pub sweeper_namespace: Option<u64>,
    pub host_directory: Option<HostDirectory>,
}

/// A directory above the reports, opened before the task could enter a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostDirectory {
    pub fd: RawFd,
    pub path: PathBuf,
    /// The number of components of the output pattern that this directory stands for.
    pub depth: usize,
    /// The mount namespace in which the directory has that path.
    pub namespace: u64,
}

/// The notices of the plugin and of `prepare`, which the runner prints and records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EarlyNotices {
    /// Parts of the request that cannot be met. Under `--nsys-strict` they keep the program from
    /// starting.
    pub unmet: Vec<Notice>,
    /// Things that the user should know, though the request is met.
    pub notes: Vec<Notice>,
}

impl Handoff {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.spec.write(&mut out);
        self.prepared.write(&mut out);
        self.descriptors.write(&mut out);
        write_notices(&mut out, "unmet", &self.notices.unmet);
        write_notices(&mut out, "note", &self.notices.notes);
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Handoff {
        let fields = Reader(bytes);
        Handoff {
            spec: TaskSpec::read(&fields),
            prepared: Prepared::read(&fields),
            descriptors: Descriptors::read(&fields),
            notices: EarlyNotices {
                unmet: read_notices(&fields, "unmet"),
                notes: read_notices(&fields, "note"),
            },
        }
    }
}

impl TaskSpec {
    fn write(&self, out: &mut Writer) {
        self.options.write(out);
        out.text("job", self.job);
        out.text("step", self.step.0);
        out.text("rank", self.rank);
        out.text("node", &self.node);
        out.text("local-task", self.local_task);
        out.text("position", self.position);
        out.text("node-lead", self.first_rank_on_node);
        out.text("profiled-here", self.profiled_here);
        out.text("unprofiled-here", self.unprofiled_here);
        if let Some(program) = &self.program {
            out.bytes("program", program);
        }
        out.each("policy", &self.policy);
        if let Some(path) = &self.job_output {
            out.bytes("job-output", path);
        }
    }

    fn read(fields: &Reader) -> TaskSpec {
        let number = |key| fields.one(key).unwrap_or(0);
        TaskSpec {
            options: RawOptions::read(fields),
            job: number("job"),
            step: StepId(number("step")),
            rank: number("rank"),
            node: fields.one("node").unwrap_or("this node".into()),
            local_task: number("local-task"),
            position: number("position"),
            first_rank_on_node: number("node-lead"),
            profiled_here: number("profiled-here"),
            unprofiled_here: number("unprofiled-here"),
            program: fields.bytes("program").map(<[u8]>::to_vec),
            policy: fields.one("policy"),
            job_output: fields.bytes("job-output").map(<[u8]>::to_vec),
        }
    }
}

impl Prepared {
    fn write(&self, out: &mut Writer) {
        self.reply.write(out);
        out.each("gpu", &self.gpus);
        out.each("metrics-gpu", &self.metrics_gpus);
        if let Some(ComputeCapability(major, minor)) = self.oldest_gpu {
            out.text("capability", format!("{major}.{minor}"));
        }
        out.each("driver-cuda", self.driver_cuda);
    }

    fn read(fields: &Reader) -> Prepared {
        Prepared {
            reply: Reply::read(fields),
            gpus: fields.all("gpu"),
            metrics_gpus: fields.all("metrics-gpu"),
            oldest_gpu: fields
                .one::<String>("capability")
                .and_then(|text| text.try_into().ok()),
            driver_cuda: fields.one("driver-cuda"),
        }
    }
}

impl Descriptors {
    fn write(&self, out: &mut Writer) {
        out.each("runner-fd", self.runner);
        out.each("lease-fd", self.lease);
        out.each("trail-fd", self.recovery);
        out.each("sweep-request-fd", self.sweep_request);
        out.each("answers-fd", self.probe_cache);
        out.each("control-fd", self.control);
        out.each("pins-fd", self.pins);
        out.each("sweeper-namespace", self.sweeper_namespace);
        if let Some(directory) = &self.host_directory {
            out.text("folder-fd", directory.fd);
            out.bytes("folder", directory.path.as_os_str().as_bytes());
            out.text("folder-depth", directory.depth);
            out.text("folder-namespace", directory.namespace);
        }
    }

    fn read(fields: &Reader) -> Descriptors {
        let host_directory = || {
            Some(HostDirectory {
                fd: fields.one("folder-fd")?,
                path: OsStr::from_bytes(fields.bytes("folder")?).into(),
                depth: fields.one("folder-depth")?,
                namespace: fields.one("folder-namespace")?,
            })
        };
        Descriptors {
            runner: fields.one("runner-fd"),
            lease: fields.one("lease-fd"),
            recovery: fields.one("trail-fd"),
            sweep_request: fields.one("sweep-request-fd"),
            probe_cache: fields.one("answers-fd"),
            control: fields.one("control-fd"),
            pins: fields.one("pins-fd"),
            sweeper_namespace: fields.one("sweeper-namespace"),
            host_directory: host_directory(),
        }
    }
}

/// Each notice goes under `key` as the one line that earlier releases read, and under `key-json` in
/// parts.
fn write_notices(out: &mut Writer, key: &str, notices: &[Notice]) {
    out.each(key, notices);
    out.each(
        &format!("{key}-json"),
        notices.iter().flat_map(serde_json::to_string),
    );
}

fn read_notices(fields: &Reader, key: &str) -> Vec<Notice> {
    let texts = fields.all::<String>(&format!("{key}-json"));
    let in_parts: Vec<Notice> = texts
        .iter()
        .flat_map(|text| serde_json::from_str(text))
        .collect();
    let notice = |line: String| match in_parts.iter().find(|notice| notice.to_string() == line) {
        Some(notice) => notice.clone(),
        None => Notice::new(Code::Unknown, line, ""),
    };
    fields.all(key).into_iter().map(notice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_protocol::options::Opt;

    #[test]
    fn every_field_survives_and_unknown_keys_are_skipped() {
        let mut options = RawOptions::new();
        options.set(Opt::Args, b"--a=b\nrank=9");
        options.set(Opt::Strict, b"");
        let handoff = Handoff {
            spec: TaskSpec {
                job_output: Some(b"/out".into()),
                options,
                job: 7,
                step: StepId::BATCH,
                rank: 3,
                node: "n1".into(),
                local_task: 1,
                position: 4,
                first_rank_on_node: 2,
                profiled_here: 2,
                unprofiled_here: 5,
                program: Some(b"\xff =".to_vec()),
                policy: Some("version = 1\n".into()),
            },
            prepared: Prepared {
                reply: Reply {
                    denied: true,
                    max_ranks: Some(8),
                    leases: vec!["dcgm".into()],
                    ..Reply::failed("e".into())
                },
                gpus: vec!["GPU-1".into()],
                metrics_gpus: vec!["0000:07:00.0".into()],
                oldest_gpu: Some(ComputeCapability(7, 5)),
                driver_cuda: Some(12080),
            },
            descriptors: Descriptors {
                sweep_request: Some(20),
                runner: Some(11),
                lease: Some(12),
                recovery: Some(13),
                probe_cache: Some(15),
                control: Some(16),
                pins: Some(17),
                sweeper_namespace: Some(8),
                host_directory: Some(HostDirectory {
                    fd: 14,
                    path: "/home".into(),
                    depth: 2,
                    namespace: 9,
                }),
            },
            notices: EarlyNotices {
                unmet: vec![
                    Notice::new(Code::NoGpuMetrics, "a.", "B."),
                    Notice::new(Code::PersistenceOff, "c.", ""),
                ],
                notes: vec![Notice::new(Code::HelperNote, "d.", "E.")],
            },
        };
        let bytes = [b"later=1\0".to_vec(), handoff.encode()].concat();
        assert_eq!(Handoff::decode(&bytes), handoff);
    }

    #[test]
    fn the_handoff_of_an_earlier_plugin_is_understood() {
        let bytes = b"node-lead=2\0trail-fd=13\0answers-fd=15\0unmet=no GPU metrics. Ask.\0";
        let Handoff {
            spec,
            descriptors,
            notices,
            ..
        } = Handoff::decode(bytes);
        assert_eq!(spec.first_rank_on_node, 2);
        assert_eq!(
            (descriptors.recovery, descriptors.probe_cache),
            (Some(13), Some(15))
        );
        assert_eq!(
            notices.unmet,
            [Notice::new(Code::Unknown, "no GPU metrics. Ask.", "")]
        );
    }
}
