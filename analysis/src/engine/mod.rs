//! Does a piece of [`Work`] for each capture, on this machine or in the tasks of a Slurm step.
//!
//! Both ways run the same code on each capture, and callers do not depend on the order of the
//! outcomes. So a command's output is the same either way. For a step, `steps` writes a plan into
//! the `store`, `srun` starts this program on the nodes, and there `task` works through the plan.

mod ledger;
mod srun;
mod steps;
mod store;
mod task;
mod work;

pub use task::{TASK_COMMAND, serve};
pub use work::Work;

use crate::options::Options;
use crate::parallel;
use anyhow::Result;
use slurm_nsys_job::manifest::{Manifest, Nsys};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use steps::Steps;
use store::{Outcome, Store};

/// Local work that is expected to take longer than this gets the advice to use `--srun`.
const LONG_SECONDS: f64 = 180.0;
/// The advice gives each task about this much work.
const SECONDS_OF_A_TASK: f64 = 60.0;
const MAX_ADVISED_TASKS: usize = 256;

/// Says where work is done.
pub struct Engine {
    pub options: Options,
    /// The user's options for srun, if a Slurm step is to do the work.
    pub srun: Option<Vec<String>>,
    /// The words of the running command, from which the advice to use `--srun` is made.
    pub command: Vec<String>,
    /// So many runs are yet to be read, which the advice allows for. It is 0 once that is given.
    pub runs_ahead: Cell<u32>,
    /// Prints a line for the user.
    pub say: fn(&str),
}

/// The files that the work has written besides its outputs. Dropping this removes from the shared
/// directory what no later command needs.
pub struct Bulks {
    paths: Vec<PathBuf>,
    to_remove: Option<(Store, Vec<String>)>,
}

impl Bulks {
    pub fn path(&self, index: usize) -> &Path {
        &self.paths[index]
    }
}

impl Drop for Bulks {
    fn drop(&mut self) {
        if let Some((store, keys)) = &self.to_remove {
            for key in keys {
                store.remove(key);
            }
            let _stays_unless_empty = std::fs::remove_dir(&store.0);
        }
    }
}

/// Keeps of the manifests only what tells which nsys can read their reports.
fn nsys_of<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Vec<Manifest> {
    let used = BTreeSet::from_iter(
        manifests
            .filter_map(|own| own.nsys.as_ref())
            .map(|nsys| (&nsys.path, &nsys.version)),
    );
    let manifest = |(path, version): (&String, &String)| Manifest {
        nsys: Some(Nsys {
            path: path.clone(),
            version: version.clone(),
            arguments: Vec::new(),
        }),
        ..Manifest::default()
    };
    used.into_iter().map(manifest).collect()
}

impl Engine {
    /// Returns an engine that works on this machine, and says nothing.
    pub fn quiet(options: Options) -> Engine {
        Engine {
            options,
            srun: None,
            command: Vec::new(),
            runs_ahead: Cell::new(0),
            say: |_| {},
        }
    }

    /// Passes the outcome of each item to `take` with the item's index, on this thread and in any
    /// order. Work on this machine writes its bulk into `scratch`.
    ///
    /// Call [`crate::cleanup::clean_up_on_signal`] first.
    pub fn for_each<'a, W: Work>(
        &self,
        items: &[W],
        manifests: impl Iterator<Item = &'a Manifest>,
        scratch: &Path,
        mut take: impl FnMut(usize, Outcome<W>),
    ) -> Result<Bulks> {
        let manifests = nsys_of(manifests);
        let store = match (items.first().map(|first| first.files()[0]), &self.srun) {
            (Some(file), Some(_)) => Some(Store::open(file)?),
            (Some(file), None) if W::IS_KEPT => Store::find(file),
            _ => None,
        };
        let (mut pending, mut keys) = (Vec::from_iter(0..items.len()), Vec::new());
        if let Some(store) = &store {
            keys = items
                .iter()
                .map(|item| store::key(item, &self.options))
                .collect();
            pending = self.reuse(items, &keys, store, &mut take);
        }
        let (Some(srun_options), Some(store)) = (&self.srun, store) else {
            let paths =
                Vec::from_iter((0..items.len()).map(|index| scratch.join(index.to_string())));
            let tools = W::tools(&self.options, &manifests)?;
            self.advise(
                W::TITLE,
                pending
                    .iter()
                    .map(|index| items[*index].seconds(&tools))
                    .collect(),
            );
            let run = |index: &usize| items[*index].run(&tools, &paths[*index]);
            parallel::for_each(
                W::TITLE,
                &pending,
                self.options.jobs,
                run,
                |index, outcome| take(*index, outcome),
            );
            return Ok(Bulks {
                paths,
                to_remove: None,
            });
        };
        if pending.is_empty() {
            (self.say)(&format!(
                "{} needs no step: an earlier command has done all {}.",
                W::TITLE,
                items.len()
            ));
        } else {
            let steps = Steps {
                items,
                keys: &keys,
                store: &store,
                options: &self.options,
                manifests: &manifests,
                srun_options,
                say: self.say,
            };
            steps.run(pending, &mut take)?;
        }
        Ok(Bulks {
            paths: keys.iter().map(|key| store.bulk(key)).collect(),
            to_remove: (!W::IS_KEPT).then_some((store, keys)),
        })
    }

    /// Passes on the outputs that earlier steps have left, and returns the indexes of the others.
    fn reuse<W: Work>(
        &self,
        items: &[W],
        keys: &[String],
        store: &Store,
        take: &mut impl FnMut(usize, Outcome<W>),
    ) -> Vec<usize> {
        let stored = store::names_in(&store.0);
        let load = |index: &usize| {
            let key = stored.get(&keys[*index])?;
            let output = store.get::<W>(key).and_then(Result::ok);
            let output = output.filter(|output| items[*index].can_reuse(output, &store.bulk(key)));
            // What stays could later be taken for the outcome of a task that has died.
            if output.is_none() {
                store.remove(key);
            }
            output
        };
        let (all, mut pending) = (Vec::from_iter(0..items.len()), Vec::new());
        parallel::for_each(
            W::TITLE,
            &all,
            self.options.jobs,
            load,
            |index, output| match output {
                Some(output) => take(*index, Ok(output)),
                None => pending.push(*index),
            },
        );
        pending.sort_unstable();
        pending
    }

    /// Gives the command that would use Slurm, if work of so many seconds each takes long here.
    fn advise(&self, title: &str, seconds: Vec<f64>) {
        let total: f64 = seconds.iter().sum();
        let threads = parallel::threads(self.options.jobs).min(seconds.len());
        let runs = self.runs_ahead.get();
        self.runs_ahead.set(runs.min(1));
        let here = f64::from(runs) * total / threads.max(1) as f64;
        let [program, subcommand, rest @ ..] = &self.command[..] else {
            return;
        };
        if here <= LONG_SECONDS {
            return;
        }
        self.runs_ahead.set(0);
        let tasks = ((total / SECONDS_OF_A_TASK).ceil() as usize)
            .min(seconds.len())
            .min(MAX_ADVISED_TASKS);
        let option = format!("--srun=-n{tasks}");
        let quoted = |word: &String| shlex::try_quote(word).unwrap_or_default().into_owned();
        let mut words = vec![quoted(program), quoted(subcommand), option];
        words.extend(rest.iter().map(quoted));
        (self.say)(&format!(
            "{title} may take about {:.0} minutes here, to judge by their sizes. To have Slurm \
             do it, press Ctrl-C and run: {}",
            here / 60.0,
            words.join(" ")
        ));
    }
}
