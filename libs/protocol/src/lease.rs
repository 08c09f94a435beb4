//! The node's lease state: a folder of empty files, each of whose names is one entry.
//!
//! An entry is created or removed in one system call and takes no block of the disk. So a
//! kill cannot tear it, a full `/run` cannot stop an undo, and there is no content to corrupt.
//! The names are a stored format: see docs/architecture.md.

use crate::resources::Resources;
use crate::sample::ParanoidLevel;
use std::fmt;

/// The digit is the format's version.
pub const DIRECTORY: &str = "/run/slurm-nsys/leases-1";

/// The task for which an entry was made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Who {
    pub job: u32,
    pub step: String,
    /// Counted on this node.
    pub task: u32,
    pub uid: u32,
    pub user: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// Valid while its helper keeps the file locked and its step lives. `until` is in seconds since
    /// boot.
    Holder {
        resources: Resources,
        record: String,
        until: Option<u64>,
    },
    /// Each of the next five is written before its change, and removed after its undo.
    PerfLowered {
        earlier: ParanoidLevel,
        level: ParanoidLevel,
    },
    DcgmPaused {
        dcgmi: String,
        host: String,
    },
    UnitStopped {
        unit: String,
    },
    /// `run` is systemd's id of that start, once it is known.
    UnitStarted {
        unit: String,
        run: String,
    },
    ModeSet {
        gpu: String,
        nvml: String,
    },
    /// How the first holder fared, so that later ones neither try again nor miss a failure.
    DcgmTried {
        trouble: String,
    },
    PersistencedTried {
        trouble: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub who: Who,
    pub fact: Fact,
}

fn escape(text: &str) -> String {
    text.replace('%', "%25")
        .replace('/', "%2F")
        .replace(',', "%2C")
        .replace('\n', "%0A")
}

fn unescape(text: &str) -> String {
    text.replace("%0A", "\n")
        .replace("%2C", ",")
        .replace("%2F", "/")
        .replace("%25", "%")
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

fn parse_optional<T: std::str::FromStr>(text: &str) -> Option<Option<T>> {
    if text.is_empty() {
        Some(None)
    } else {
        text.parse().ok().map(Some)
    }
}

impl Entry {
    pub fn name(&self) -> String {
        let (kind, details) = match self.fact.clone() {
            Fact::Holder {
                resources:
                    Resources {
                        persistence,
                        dcgm,
                        perf,
                        job_perf,
                    },
                record,
                until,
            } => {
                let parts = [
                    persistence.to_string(),
                    dcgm.to_string(),
                    optional(perf),
                    record,
                    optional(until),
                ];
                (
                    "holder",
                    parts
                        .into_iter()
                        .chain(job_perf.map(|level| level.to_string()))
                        .collect(),
                )
            }
            Fact::PerfLowered { earlier, level } => {
                ("perf", vec![earlier.to_string(), level.to_string()])
            }
            Fact::DcgmPaused { dcgmi, host } => ("paused", vec![dcgmi, host]),
            Fact::UnitStopped { unit } => ("stopped", vec![unit]),
            Fact::UnitStarted { unit, run } => ("started", vec![unit, run]),
            Fact::ModeSet { gpu, nvml } => ("mode", vec![gpu, nvml]),
            Fact::DcgmTried { trouble } => ("tried-dcgm", vec![trouble]),
            Fact::PersistencedTried { trouble } => ("tried-persistenced", vec![trouble]),
        };
        let Who {
            job,
            step,
            task,
            uid,
            user,
        } = self.who.clone();
        let start = [
            kind.into(),
            job.to_string(),
            step,
            task.to_string(),
            uid.to_string(),
            user,
        ];
        start
            .iter()
            .chain(&details)
            .map(|part| escape(part))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn parse(name: &str) -> Option<Entry> {
        let parts: Vec<String> = name.split(',').map(unescape).collect();
        let [kind, job, step, task, uid, user, details @ ..] = &parts[..] else {
            return None;
        };
        let level = |text: &String| text.parse().ok().map(ParanoidLevel);
        let fact = match (kind.as_str(), details) {
            ("holder", [persistence, dcgm, perf, record, until, job_perf @ ..]) => Fact::Holder {
                resources: Resources {
                    persistence: persistence.parse().ok()?,
                    dcgm: dcgm.parse().ok()?,
                    perf: parse_optional(perf)?.map(ParanoidLevel),
                    job_perf: job_perf.first().and_then(level),
                },
                record: record.clone(),
                until: parse_optional(until)?,
            },
            ("perf", [earlier, now]) => Fact::PerfLowered {
                earlier: level(earlier)?,
                level: level(now)?,
            },
            ("paused", [dcgmi, host]) => Fact::DcgmPaused {
                dcgmi: dcgmi.clone(),
                host: host.clone(),
            },
            ("stopped", [unit]) => Fact::UnitStopped { unit: unit.clone() },
            ("started", [unit, run]) => Fact::UnitStarted {
                unit: unit.clone(),
                run: run.clone(),
            },
            ("mode", [gpu, nvml]) => Fact::ModeSet {
                gpu: gpu.clone(),
                nvml: nvml.clone(),
            },
            ("tried-dcgm", [trouble]) => Fact::DcgmTried {
                trouble: trouble.clone(),
            },
            ("tried-persistenced", [trouble]) => Fact::PersistencedTried {
                trouble: trouble.clone(),
            },
            _ => return None,
        };
        let (job, task, uid) = (job.parse().ok()?, task.parse().ok()?, uid.parse().ok()?);
        let entry = Entry {
            who: Who {
                job,
                step: step.clone(),
                task,
                uid,
                user: user.clone(),
            },
            fact,
        };
        // An entry is removed by its name, so another spelling would stay for ever.
        (entry.name() == name).then_some(entry)
    }
}

impl Fact {
    /// For a change to the node: the resource, and what was done to it.
    pub fn change(&self) -> Option<(&'static str, String)> {
        Some(match self {
            Fact::PerfLowered { earlier, level } => (
                "perf_node_level",
                format!("perf_event_paranoid {earlier} -> {level}"),
            ),
            Fact::DcgmPaused { host, .. } => ("dcgm", format!("profiling paused at {host}")),
            Fact::UnitStopped { unit } => ("dcgm", format!("{unit} stopped")),
            Fact::UnitStarted { unit, .. } => ("persistenced", format!("{unit} started")),
            Fact::ModeSet { gpu, .. } => ("persistenced", format!("persistence mode on for {gpu}")),
            Fact::Holder { .. } | Fact::DcgmTried { .. } | Fact::PersistencedTried { .. } => {
                return None;
            }
        })
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}, step {}.{}, task {}",
            crate::text::clean(&self.user, 64),
            self.job,
            self.step,
            self.task
        )
    }
}

/// Seconds since boot, as `/run` is emptied at boot and the wall clock can jump.
pub fn now() -> u64 {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME)
        .map_or(u64::MAX, |time| time.tv_sec() as u64)
}

/// Whether a living process holds this file locked.
pub fn is_locked(path: &std::path::Path) -> bool {
    use nix::fcntl::{Flock, FlockArg};
    let probe =
        std::fs::File::open(path).map(|file| Flock::lock(file, FlockArg::LockSharedNonblock));
    matches!(probe, Ok(Err((_, nix::Error::EWOULDBLOCK))))
}

impl Entry {
    /// Whether this is a holder whose helper and step are alive, and whose time is not up.
    pub fn is_live_holder(&self) -> bool {
        use std::path::Path;
        let Fact::Holder { record, until, .. } = &self.fact else {
            return false;
        };
        until.is_none_or(|until| now() < until)
            && is_locked(&Path::new(DIRECTORY).join(self.name()))
            && is_locked(
                &Path::new(crate::step::STEPS)
                    .join(record)
                    .join(crate::step::RECORD),
            )
    }
}

/// The node's entries, and the names that this release does not understand.
pub fn read() -> std::io::Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut unknown) = (Vec::new(), Vec::new());
    let listing = match std::fs::read_dir(DIRECTORY) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Ok((entries, unknown));
        }
        listing => listing?,
    };
    for file in listing {
        let name = file?.file_name().to_string_lossy().into_owned();
        match Entry::parse(&name) {
            Some(entry) => entries.push(entry),
            None => unknown.push(name),
        }
    }
    Ok((entries, unknown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_format_1_still_parse() {
        let names = [
            "holder,7,0,3,2001,ann,true,false,1,7.0.412,9000",
            "holder,7,batch,0,2001,ann,false,true,,7.batch.412,",
            "holder,7,0,3,2001,ann,false,false,,7.0.412,,2",
            "perf,7,0,3,2001,ann,3,1",
            "paused,7,0,3,2001,ann,%2Fusr%2Fbin%2Fdcgmi,localhost:5555",
            "stopped,7,0,3,2001,ann,exporter.service",
            "started,7,0,3,2001,ann,nvidia-persistenced.service,0f3c",
            "mode,7,0,3,2001,ann,GPU-1,%2Fusr%2Flib64%2Flibnvidia-ml.so.1",
            "tried-dcgm,7,0,3,2001,ann,",
            "tried-persistenced,7,0,3,2001,ann,it failed",
        ];
        for name in names {
            assert_eq!(Entry::parse(name).unwrap().who.uid, 2001, "{name}");
        }
        assert_eq!(Entry::parse("perf,07,0,3,2001,ann,3,1"), None);
    }

    #[test]
    fn an_odd_user_name_stays_inside_its_part_of_the_name() {
        let who = Who {
            job: 1,
            step: "0".into(),
            task: 0,
            uid: 5,
            user: "../a,b%2C\n".into(),
        };
        let entry = Entry {
            who,
            fact: Fact::UnitStopped { unit: "u".into() },
        };
        assert!(!entry.name().contains(['/', '\n']));
        assert_eq!(Entry::parse(&entry.name()), Some(entry));
    }
}
