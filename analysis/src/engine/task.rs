//! One task of a step: it takes work from the plan until none is left.
//!
//! A task claims a piece of work by creating a file in the step's directory. So any number of tasks
//! share the work evenly, and the claims of a task that has died say what it was doing.

use super::store::{Store, names_in};
use super::work::Work;
use crate::options::Options;
use crate::text::shown;
use crate::{cleanup, parallel};
use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::Manifest;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, thread};

/// The hidden subcommand that runs [`serve`]. Its arguments are [`Work::NAME`] and the step's
/// directory.
pub const TASK_COMMAND: &str = "analysis-task";
/// A task prints this, and the place of the work in the plan, once it has stored an outcome.
pub(super) const DONE: &str = "slurm-nsys-done ";
const PLAN: &str = "plan";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Plan<W> {
    version: String,
    working_directory: OsString,
    options: Options,
    manifests: Vec<Manifest>,
    /// Tasks on these nodes take no work.
    resting: BTreeSet<String>,
    /// Each piece of work, with the key of its outcome.
    items: Vec<(W, String)>,
}

impl<W: Serialize> Plan<W> {
    pub fn write(
        directory: &Path,
        options: &Options,
        manifests: &[Manifest],
        resting: &BTreeSet<String>,
        items: Vec<(W, String)>,
    ) -> Result<()> {
        let plan = Plan {
            version: VERSION.into(),
            working_directory: env::current_dir()?.into(),
            options: options.clone(),
            manifests: manifests.into(),
            resting: resting.clone(),
            items,
        };
        fs::write(directory.join(PLAN), serde_json::to_vec(&plan)?)
            .with_context(|| format!("cannot write to {}", shown(directory)))
    }
}

pub(super) fn claim_name(place: usize) -> String {
    format!("claim-{place}")
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}

struct Claims<'a> {
    directory: &'a Path,
    /// The claims that are known to be taken.
    taken: Mutex<BTreeSet<String>>,
    claimant: String,
}

impl Claims<'_> {
    /// Returns whether this task has got the work.
    fn take(&self, place: usize) -> io::Result<bool> {
        let name = claim_name(place);
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if taken.contains(&name) {
            return Ok(false);
        }
        match File::create_new(self.directory.join(name)) {
            Ok(mut claim) => claim.write_all(self.claimant.as_bytes()).map(|()| true),
            // One listing spares the file system an attempt at each claim of the other tasks.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                *taken = names_in(self.directory);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

fn read_plan<W: Work>(directory: &Path, node: &str) -> Result<Plan<W>> {
    let file = File::open(directory.join(PLAN)).with_context(|| {
        format!(
            "{node} cannot read {}. Copy the reports to a folder that the nodes share",
            shown(directory)
        )
    })?;
    // A plan names the nsys to run.
    ensure!(
        file.metadata()?.uid() == geteuid().as_raw(),
        "the plan in {} is another user's.",
        shown(directory)
    );
    let plan = serde_json::from_reader::<_, Plan<W>>(BufReader::new(file)).ok();
    plan.filter(|plan| plan.version == VERSION)
        .with_context(|| {
            format!(
                "{node} has slurm-nsys {VERSION}, and the command came from another release. \
                 Leave that node out with --exclude in --srun."
            )
        })
}

/// Ends this process, with the usual cleaning up, once its stdin closes. That happens as soon as the
/// command that has started the step ends in any way, while Slurm would end a task with SIGKILL.
fn end_with_stdin() -> io::Result<()> {
    let wait = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill(Pid::this(), Signal::SIGTERM);
    };
    thread::Builder::new().spawn(wait).map(drop)
}

/// Works through the plan in the step's `directory`.
pub fn serve<W: Work>(directory: &Path) -> Result<()> {
    cleanup::clean_up_on_signal()?;
    end_with_stdin()?;
    let node = env::var("SLURMD_NODENAME").unwrap_or("this node".into());
    let plan = read_plan::<W>(directory, &node)?;
    if plan.resting.contains(&node) {
        return Ok(());
    }
    // If the node lacks that directory, reports with absolute paths can still be read.
    let _ = env::set_current_dir(&plan.working_directory);
    let tools = W::tools(&plan.options, &plan.manifests).with_context(|| format!("on {node}"))?;
    let store = Store(PathBuf::from(directory.parent().unwrap_or(directory)));
    let (task, count) = (number("SLURM_PROCID").unwrap_or(0), plan.items.len());
    let claims = Claims {
        directory,
        taken: Mutex::default(),
        claimant: format!("task {task} on {node}"),
    };
    let work = |place: &usize| -> io::Result<()> {
        if !claims.take(*place)? {
            return Ok(());
        }
        let ((work, key), bulk) = (&plan.items[*place], directory.join(format!("bulk-{place}")));
        let outcome = work.run(&tools, &bulk);
        // A report is not at fault if its export has been ended along with this task.
        cleanup::halt_if_ending();
        store.put::<W>(key, &outcome, directory, &bulk)?;
        io::stdout().write_all(format!("{DONE}{place}\n").as_bytes())
    };
    // Each task starts at its own share, so that tasks seldom compete for a claim.
    let first = task * count / number("SLURM_STEP_NUM_TASKS").unwrap_or(1).max(1);
    let places = Vec::from_iter((0..count).map(|offset| (first + offset) % count));
    let cpus = number("SLURM_CPUS_PER_TASK").and_then(NonZeroUsize::new);
    let jobs = plan.options.jobs.or(cpus).unwrap_or(NonZeroUsize::MIN);
    let mut failure = None;
    parallel::for_each(W::TITLE, &places, Some(jobs), work, |_, result| {
        failure = failure.take().or(result.err());
    });
    failure
        .map_or(Ok(()), Err)
        .with_context(|| format!("{node} cannot write to {}", shown(directory)))
}
