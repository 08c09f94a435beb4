//! Converts an entry to and from its file name: the kind, the task and the details, with commas
//! between them. These names are a stored format, which a later release must still be able to undo.

use super::entry::{Entry, Fact, Who};
use crate::resources::Resources;
use crate::sample::ParanoidLevel;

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
    /// Returns the entry's file name.
    pub fn name(&self) -> String {
        let (kind, details) = match self.fact.clone() {
            Fact::Holder {
                resources,
                record,
                until,
            } => {
                let mut parts = vec![
                    resources.persistence.to_string(),
                    resources.dcgm.to_string(),
                    optional(resources.perf),
                    record,
                    optional(until),
                ];
                // The last two parts are left out where they say nothing, so that earlier releases know the name.
                if resources.job_perf.is_some() || resources.counters {
                    parts.push(optional(resources.job_perf));
                }
                parts.extend(resources.counters.then(|| "counters".into()));
                ("holder", parts)
            }
            Fact::PerfLowered { earlier, level } => {
                ("perf", vec![earlier.to_string(), level.to_string()])
            }
            Fact::DcgmPaused { dcgmi, host } => ("paused", vec![dcgmi, host]),
            Fact::UnitStopped { unit } => ("stopped", vec![unit]),
            Fact::UnitStarted { unit, run } => ("started", vec![unit, run]),
            Fact::ModeSet { gpu, nvml } => ("mode", vec![gpu, nvml]),
            Fact::CountersOpened { uid, device } => ("acl", vec![uid.to_string(), device]),
            Fact::PersistencedKept => ("kept-persistenced", vec![]),
            Fact::DcgmTried { failure } => ("tried-dcgm", vec![failure]),
            Fact::PersistencedTried { failure } => ("tried-persistenced", vec![failure]),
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

    /// Returns `None` for a name that this release would not have written.
    pub fn parse(name: &str) -> Option<Entry> {
        let parts: Vec<String> = name.split(',').map(unescape).collect();
        let [kind, job, step, task, uid, user, details @ ..] = &parts[..] else {
            return None;
        };
        let level = |text: &String| text.parse().ok().map(ParanoidLevel);
        let fact = match (kind.as_str(), details) {
            ("holder", [persistence, dcgm, perf, record, until, rest @ ..]) => Fact::Holder {
                resources: Resources {
                    persistence: persistence.parse().ok()?,
                    dcgm: dcgm.parse().ok()?,
                    perf: parse_optional(perf)?.map(ParanoidLevel),
                    job_perf: rest.first().and_then(level),
                    counters: rest.len() > 1,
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
            ("acl", [uid, device]) => Fact::CountersOpened {
                uid: uid.parse().ok()?,
                device: device.clone(),
            },
            ("kept-persistenced", []) => Fact::PersistencedKept,
            ("tried-dcgm", [failure]) => Fact::DcgmTried {
                failure: failure.clone(),
            },
            ("tried-persistenced", [failure]) => Fact::PersistencedTried {
                failure: failure.clone(),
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
        // An entry is removed by the name that we give it, so one that is spelt otherwise would
        // stay for ever.
        (entry.name() == name).then_some(entry)
    }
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
            "holder,7,0,3,2001,ann,false,false,,7.0.412,,,counters",
            "acl,7,0,3,2001,ann,2001,%2Fdev%2Fnvidia-caps%2Fnvidia-cap4324",
            "kept-persistenced,7,0,3,2001,ann",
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
