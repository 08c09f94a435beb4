//! Has Slurm steps do the work, and has what a dead task left undone done again.

use super::srun::{Line, Srun};
use super::store::{Outcome, Store, names_in};
use super::task::{Plan, claim_name};
use super::work::Work;
use crate::cleanup::private_directory;
use crate::options::Options;
use crate::parallel::progress_bar;
use crate::text::{count_of, shown};
use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

const MAX_STEPS: usize = 3;
/// A report is given up once so many tasks have died on it.
const MAX_DEATHS: usize = 2;
/// Of each step, so many distinct lines of srun are passed on, and so many dead tasks are named.
const MAX_LINES: usize = 8;
/// Where no bar can be drawn, a line shows the progress this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

pub struct Steps<'a, W> {
    pub items: &'a [W],
    pub keys: &'a [String],
    pub store: &'a Store,
    pub options: &'a Options,
    pub manifests: &'a [Manifest],
    pub srun_options: &'a [String],
    pub say: fn(&str),
}

/// The state of the work, from one step to the next.
struct Progress<'a, W: Work> {
    /// The indexes of the items with no outcome yet, each with the tasks that have died on it.
    pending: BTreeMap<usize, Vec<String>>,
    take: &'a mut dyn FnMut(usize, Outcome<W>),
    bar: ProgressBar,
    last_line: Instant,
}

impl<W: Work> Progress<'_, W> {
    fn settle(&mut self, index: usize, outcome: Outcome<W>) {
        self.pending.remove(&index);
        self.bar.suspend(|| (self.take)(index, outcome));
        self.bar.inc(1);
    }
}

impl<W: Work> Steps<'_, W> {
    /// Passes the outcome of each `pending` item to `take`.
    pub fn run(&self, pending: Vec<usize>, take: &mut dyn FnMut(usize, Outcome<W>)) -> Result<()> {
        let (total, left) = (self.items.len(), pending.len());
        let reused = match total - left {
            0 => String::new(),
            done => format!(" An earlier command has done the other {done}."),
        };
        (self.say)(&format!(
            "{} in a Slurm step: {left} to do.{reused}",
            W::TITLE
        ));
        let mut progress = Progress {
            pending: pending
                .into_iter()
                .map(|index| (index, Vec::new()))
                .collect(),
            take,
            bar: progress_bar(W::TITLE, total).with_position((total - left) as u64),
            last_line: Instant::now(),
        };
        for number in 1..=MAX_STEPS {
            let has_begun = self.run_step(&mut progress)?;
            if !has_begun && number == 1 {
                bail!(
                    "no task of the step began its work. See the lines above, and check the options of --srun."
                );
            }
            let is_last = !has_begun || number == MAX_STEPS;
            for (index, deaths) in progress.pending.clone() {
                if is_last || deaths.len() >= MAX_DEATHS {
                    progress.settle(index, Err(given_up(&deaths)));
                }
            }
            if progress.pending.is_empty() {
                break;
            }
            let left = count_of(progress.pending.len(), "report");
            self.tell(
                &progress,
                &format!("Another step takes up the {left} left."),
            );
        }
        progress.bar.finish_and_clear();
        Ok(())
    }

    fn tell(&self, progress: &Progress<W>, text: &str) {
        progress.bar.suspend(|| (self.say)(&clean(text, 1000)));
    }

    fn collect(&self, index: usize, progress: &mut Progress<W>) {
        let is_pending = progress.pending.contains_key(&index);
        let Some(outcome) = is_pending
            .then(|| self.store.get::<W>(&self.keys[index]))
            .flatten()
        else {
            return;
        };
        progress.settle(index, outcome);
        if progress.bar.is_hidden() && progress.last_line.elapsed() > PROGRESS_INTERVAL {
            let (done, total) = (progress.bar.position(), self.items.len());
            self.tell(progress, &format!("{}: {done} of {total} done.", W::TITLE));
            progress.last_line = Instant::now();
        }
    }

    /// Runs one step on all that is pending. Returns whether any task has claimed work.
    fn run_step(&self, progress: &mut Progress<W>) -> Result<bool> {
        // A report on which a task has died comes last, so that it holds up few others.
        let mut order = Vec::from_iter(progress.pending.keys().copied());
        order.sort_by_key(|index| progress.pending[index].len());
        let directory = private_directory(&self.store.0, "step-")
            .with_context(|| format!("cannot write to {}", shown(&self.store.0)))?;
        let items = order
            .iter()
            .map(|index| (&self.items[*index], self.keys[*index].clone()));
        Plan::write(
            directory.path(),
            self.options,
            self.manifests,
            items.collect(),
        )?;

        let mut srun = Srun::start(self.srun_options, W::NAME, directory.path(), order.len())?;
        let mut said = BTreeSet::new();
        while let Some(line) = srun.next_line() {
            match line {
                Line::Done(place) => {
                    if let Some(index) = order.get(place) {
                        self.collect(*index, progress);
                    }
                }
                Line::Other(text) => {
                    if said.len() < MAX_LINES && said.insert(text.clone()) {
                        self.tell(progress, text.trim_start_matches("slurm-nsys: "));
                    }
                }
            }
        }
        srun.finish()?;

        let (claims, mut dead) = (names_in(directory.path()), 0);
        let mut has_begun = progress.pending.len() < order.len();
        for (place, index) in order.iter().enumerate() {
            if !claims.contains(&claim_name(place)) {
                continue;
            }
            has_begun = true;
            // A task may have died between storing an outcome and saying so.
            self.collect(*index, progress);
            let Some(deaths) = progress.pending.get_mut(index) else {
                continue;
            };
            let claim = fs::read_to_string(directory.path().join(claim_name(place)));
            let task = claim
                .ok()
                .filter(|task| !task.is_empty())
                .unwrap_or("a task".into());
            deaths.push(task.clone());
            dead += 1;
            if dead <= MAX_LINES {
                let file = shown(self.items[*index].files()[0]);
                self.tell(
                    progress,
                    &format!("{task} ended before it had finished {file}."),
                );
            }
        }
        if dead > MAX_LINES {
            self.tell(
                progress,
                &format!("The same goes for {} more.", dead - MAX_LINES),
            );
        }
        Ok(has_begun)
    }
}

fn given_up(deaths: &[String]) -> String {
    let what = match deaths {
        [] => "the steps ended before a task took it".into(),
        tasks => format!("{} ended while working on it", tasks.join(" and then ")),
    };
    format!("{what}. Run the command again, perhaps with more --mem-per-cpu or --time in --srun.")
}
