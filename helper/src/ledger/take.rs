//! Makes the changes that a grant allows.

use super::lane::Lane;
use super::node::{Dcgm, Node, log_entry};
use super::perf_level::{earlier_level, move_perf_level, own_perf_entries};
use crate::error::Result;
use slurm_nsys_policy::decision::Grant;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::lease::{Entry, Fact};

use slurm_nsys_protocol::sample::ParanoidLevel;

/// The longest file name in bytes, and therefore the longest entry.
const MAX_NAME: usize = 255;

/// Makes the granted change in one lane for `holder`, whose entry must exist already. Problems that
/// it works around go into `notes`.
pub fn take(
    node: &mut impl Node,
    lane: Lane,
    holder: &Entry,
    grant: &Grant,
    policy: &Policy,
    gpus: &[String],
    notes: &mut Vec<String>,
) -> Result {
    if !node.is_live_holder(holder) {
        return Err("the lease has ended".into());
    }
    let (mut taker, granted) = (
        Taker {
            node,
            holder,
            policy,
        },
        grant.resources(),
    );
    match (lane, granted.perf) {
        (Lane::Persistence, _) if granted.persistence => taker.persistence(gpus, notes),
        (Lane::Dcgm, _) if granted.dcgm => taker.dcgm(),
        (Lane::Counters, _) if granted.counters => taker.counters(),
        (Lane::Perf, Some(level)) => taker.perf(level),
        _ => Ok(()),
    }
}

struct Taker<'a, N> {
    node: &'a mut N,
    holder: &'a Entry,
    policy: &'a Policy,
}

impl<N: Node> Taker<'_, N> {
    /// Writes an entry for `fact`, unless one is left from an undo that is still due. Returns the
    /// entry, and whether it is new.
    fn record(&mut self, fact: Fact) -> Result<(Entry, bool)> {
        if let Some(entry) = self
            .node
            .entries()?
            .into_iter()
            .find(|entry| entry.fact == fact)
        {
            return Ok((entry, false));
        }
        let entry = Entry {
            who: self.holder.who.clone(),
            fact,
        };
        self.node.add(&entry).map(|()| (entry, true))
    }

    /// Runs `work` only for the first holder. Its outcome is stored as the fact that `tried` makes,
    /// and later holders get that outcome.
    fn once(&mut self, tried: fn(String) -> Fact, work: fn(&mut Self) -> Result) -> Result {
        let earlier = self
            .node
            .entries()?
            .into_iter()
            .find_map(|entry| match &entry.fact {
                Fact::DcgmTried { failure } | Fact::PersistencedTried { failure }
                    if entry.fact == tried(failure.clone()) =>
                {
                    Some(failure.clone())
                }
                _ => None,
            });
        let failure = earlier.unwrap_or_else(|| {
            let mut failure = work(self).err().unwrap_or_default();
            // The failure is kept in the entry's name, where some characters are escaped.
            let entry = |failure: &str| Entry {
                who: self.holder.who.clone(),
                fact: tried(failure.into()),
            };
            while entry(&failure).name().len() > MAX_NAME && failure.chars().count() > 1 {
                failure.pop();
            }
            let _ = self.record(tried(failure.clone()));
            failure
        });
        if failure.is_empty() {
            Ok(())
        } else {
            Err(failure)
        }
    }

    fn perf(&mut self, level: ParanoidLevel) -> Result {
        let (now, old) = own_perf_entries(self.node)?;
        if level < now {
            move_perf_level(
                self.node,
                &self.holder.who,
                earlier_level(&old).unwrap_or(now),
                level,
                &old,
            )?;
        }
        Ok(())
    }

    /// Lets the holder's user read the counters. If the user can already, that is either the site's
    /// grant, which gets no entry and so is never undone, or a lease that has its entry.
    fn counters(&mut self) -> Result {
        let uid = self.holder.who.uid;
        let (device, is_open) = self.node.counters(uid)?;
        if !is_open {
            let (entry, _) = self.record(Fact::CountersOpened {
                uid,
                device: device.clone(),
            })?;
            self.node.set_counters_open(&device, uid, true)?;
            log_entry(self.node, "change", &entry, "");
        }
        Ok(())
    }

    fn dcgm(&mut self) -> Result {
        self.once(
            |failure| Fact::DcgmTried { failure },
            |taker| taker.stop_units().and(taker.pause()),
        )
    }

    /// Stops the policy's `stop_units`. All are recorded before any is stopped, since stopping one
    /// can stop another with it.
    fn stop_units(&mut self) -> Result {
        let mut running = Vec::new();
        for unit in self.policy.dcgm.stop_units.iter().map(|unit| unit.name()) {
            if self.node.unit(unit)?.is_active {
                running.push((
                    unit,
                    self.record(Fact::UnitStopped { unit: unit.into() })?.0,
                ));
            }
        }
        running.iter().try_for_each(|(unit, entry)| {
            self.node
                .set_unit_running(unit, false)
                .map(|()| log_entry(self.node, "change", entry, ""))
        })
    }

    /// Pauses DCGM's profiling. The entry stays unless the pause is known not to have happened.
    fn pause(&mut self) -> Result {
        let dcgmi = self.policy.dcgmi().to_string_lossy();
        let host = self
            .policy
            .dcgm
            .host
            .as_ref()
            .map_or("localhost", |host| &host.0);
        if !self.node.has_program(&dcgmi) {
            return Ok(());
        }
        let (entry, is_new) = self.record(Fact::DcgmPaused {
            dcgmi: dcgmi.to_string(),
            host: host.into(),
        })?;
        let unchanged = match self.node.set_dcgm_paused(&dcgmi, host, true) {
            Dcgm::Done => {
                log_entry(self.node, "change", &entry, "");
                return Ok(());
            }
            Dcgm::Unknown(error) => return Err(error),
            Dcgm::NothingToDo => Ok(()),
            Dcgm::Failed(error) => Err(error),
        };
        if is_new {
            self.node.remove(&entry).and(unchanged)
        } else {
            unchanged
        }
    }

    /// Switches persistence mode on: through the daemon if possible, and otherwise directly.
    fn persistence(&mut self, gpus: &[String], notes: &mut Vec<String>) -> Result {
        let nvml = self
            .policy
            .nvml_library()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if self.node.modes_off(&nvml, gpus)?.is_empty() {
            return Ok(());
        }
        let daemon = self.once(
            |failure| Fact::PersistencedTried { failure },
            Self::start_persistenced,
        );
        // The daemon may be missing, may fail, or may be set to leave the mode off.
        let direct = self
            .node
            .modes_off(&nvml, gpus)
            .and_then(|off| off.iter().try_for_each(|gpu| self.set_mode(&nvml, gpu)));
        match (daemon, direct) {
            (Err(daemon), Err(direct)) => Err(format!("{daemon}, and {direct}")),
            (Err(daemon), Ok(())) => {
                self.node
                    .log("failure", &self.holder.who, "persistenced", &daemon);
                notes.push(format!("{daemon}, so persistence mode was set without it"));
                Ok(())
            }
            (Ok(()), direct) => direct,
        }
    }

    /// Starts the daemon. Its invocation id is recorded, so that the undo can leave it running if
    /// an operator has restarted it since.
    fn start_persistenced(&mut self) -> Result {
        let unit = self.policy.persistenced_unit();
        let before = self.node.unit(unit)?;
        if before.is_active || !before.can_start {
            return Ok(());
        }
        let (intent, _) = self.record(Fact::UnitStarted {
            unit: unit.into(),
            run: String::new(),
        })?;
        self.node.set_unit_running(unit, true)?;
        log_entry(self.node, "change", &intent, "");
        let run = self.node.unit(unit)?.run;
        if !run.is_empty()
            && self
                .record(Fact::UnitStarted {
                    unit: unit.into(),
                    run,
                })
                .is_ok()
        {
            self.node.remove(&intent)?;
        }
        Ok(())
    }

    fn set_mode(&mut self, nvml: &str, gpu: &str) -> Result {
        let (entry, _) = self.record(Fact::ModeSet {
            gpu: gpu.into(),
            nvml: nvml.into(),
        })?;
        self.node.set_mode(nvml, gpu, true)?;
        log_entry(self.node, "change", &entry, "");
        Ok(())
    }
}
