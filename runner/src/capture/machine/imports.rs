//! Converts the raw captures one after the other, as far as the step's time and the job's memory
//! allow. Each has been secured by then, so to give up loses nothing.

use super::commands::CommandStatus;
use super::interface::{Action, NsysCommand, Observer};
use super::state::{Imports, Machine, SUCCESS};
use crate::event::LeftRaw;
use crate::watchdog::Watchdog;
use slurm_nsys_protocol::capture::Convert;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The importer takes this much memory to start with. A capture's size does not tell how much
/// more: events take 32 times their size, but a sampled CUDA program's capture is mostly copies of
/// its libraries, which take little.
const IMPORTER_BYTES: u64 = 80 << 20;
/// While it runs, the memory is looked at this often, and this much must stay free for each rank.
const MEMORY_POLL: Duration = Duration::from_millis(100);
const RESERVE: u64 = 32 << 20;
/// A conversion is given up this long before Slurm may kill the step.
const TIME_TO_END: Duration = Duration::from_secs(3);

/// A kill that has not come by this long after its time is not coming, as after `scancel -s TERM`.
const KILL_IS_LATE: Duration = Duration::from_secs(60);

impl<C> Machine<C> {
    /// Has the raw captures secured. Their list is read in the next step.
    pub(super) fn secure(&mut self) -> Imports {
        self.actions.push(Action::Secure);
        Imports::default()
    }

    /// Moves the imports on by one step. Returns how long to wait, or `None` once all are done.
    pub(super) fn import(
        &mut self,
        imports: &mut Imports,
        now: Instant,
        observer: &impl Observer,
    ) -> Option<Duration> {
        if let Some(raw) = imports.current.take() {
            return Some(self.poll_import(raw, imports, now, observer));
        }
        let remaining = imports
            .remaining
            .get_or_insert_with(|| observer.unconverted().into());
        let raw = remaining.pop_front()?;
        if let Some(reason) = self.obstacle(IMPORTER_BYTES, now, observer) {
            self.left_raw = Some(reason);
            self.actions.push(Action::FinishImport {
                raw,
                succeeded: false,
            });
        } else {
            imports.current = Some(raw.clone());
            self.start_import(raw, now, observer);
        }
        Some(Duration::ZERO)
    }

    pub(super) fn start_import(&mut self, raw: PathBuf, now: Instant, observer: &impl Observer) {
        // The importer must not be taken for hung because of what has hung before it.
        if std::mem::take(&mut self.nsys.has_hung) {
            self.actions.push(Action::KillNsys);
            self.nsys.watchdog = Some(Watchdog::for_finish(now));
        }
        self.run(NsysCommand::Import(raw), now, observer);
    }

    fn poll_import(
        &mut self,
        raw: PathBuf,
        imports: &mut Imports,
        now: Instant,
        observer: &impl Observer,
    ) -> Duration {
        let succeeded = match self.poll_command(now, observer) {
            CommandStatus::Exited(exit) => exit == SUCCESS,
            CommandStatus::Running(_) => {
                let Some(reason) = self.obstacle(RESERVE, now, observer) else {
                    imports.current = Some(raw);
                    return MEMORY_POLL;
                };
                self.left_raw = Some(reason);
                self.actions.push(Action::KillCommand);
                false
            }
            // The importer of 2026.1 can hang on a busy node, and succeed at a second try.
            CommandStatus::Hung if !imports.has_hung => {
                self.actions.push(Action::KillCommand);
                (imports.current, imports.has_hung) = (Some(raw.clone()), true);
                self.start_import(raw, now, observer);
                return Duration::ZERO;
            }
            CommandStatus::Hung => {
                self.actions.push(Action::KillCommand);
                false
            }
        };
        self.nsys.command = None;
        self.actions.push(Action::FinishImport { raw, succeeded });
        Duration::ZERO
    }

    /// Returns why a conversion may not go on, if each of the node's ranks needs this much more
    /// memory for it.
    pub(super) fn obstacle(
        &self,
        needed: u64,
        now: Instant,
        observer: &impl Observer,
    ) -> Option<LeftRaw> {
        let ranks = self.terms.ranks_on_node.max(1).into();
        if self.terms.convert == Convert::Later {
            Some(LeftRaw::AsAsked)
        } else if self
            .kill_times
            .iter()
            .any(|time| now + TIME_TO_END >= *time && now < *time + KILL_IS_LATE)
        {
            Some(LeftRaw::NoTime)
        } else {
            (observer.free_memory(ranks) < needed.saturating_mul(ranks))
                .then_some(LeftRaw::NoMemory)
        }
    }
}
