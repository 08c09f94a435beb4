//! Has Slurm steps do the work, and has what a dead task left undone done again.

use super::ledger::{Fate, Ledger};
use super::srun::{Line, Srun};
use super::store::{Outcome, Store, names_in};
use super::task::{Plan, claim_name};
use super::work::Work;
use crate::cleanup::private_directory;
use crate::options::Options;
use crate::parallel::progress_bar;
use crate::text::{count_of, shown};
use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

const MAX_STEPS: usize = 3;
/// Of each step, so many dead tasks are named.
const MAX_NAMED: usize = 8;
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

/// Hands the outcomes to the caller, and shows how many there have been.
struct Progress<'a, W: Work> {
    take: &'a mut dyn FnMut(usize, Outcome<W>),
    say: fn(&str),
    bar: ProgressBar,
    last_line: Instant,
}

impl<W: Work> Progress<'_, W> {
    fn tell(&self, text: &str) {
        self.bar.suspend(|| (self.say)(&clean(text, 1000)));
    }

    fn settle(&mut self, index: usize, outcome: Outcome<W>) {
        self.bar.suspend(|| (self.take)(index, outcome));
        self.bar.inc(1);
        if self.bar.is_hidden() && self.last_line.elapsed() > PROGRESS_INTERVAL {
            let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
            self.tell(&format!("{}: {done} of {total} done.", W::TITLE));
            self.last_line = Instant::now();
        }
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
        let bar = progress_bar(W::TITLE, total).with_position((total - left) as u64);
        let mut progress = Progress {
            take,
            say: self.say,
            bar,
            last_line: Instant::now(),
        };
        let mut ledger = Ledger::new(pending);
        for number in 1..=MAX_STEPS {
            let claims = self.run_step(&ledger, &mut progress)?;
            ensure!(
                number > 1 || !claims.is_empty(),
                "no task of the step began its work. See the lines above, and check the options \
                 of --srun."
            );
            self.name_the_dead(&claims, &progress);
            let is_last = claims.is_empty() || number == MAX_STEPS;
            for (index, reason) in ledger.close_step(claims, is_last) {
                progress.settle(index, Err(reason));
            }
            if ledger.order().is_empty() {
                break;
            }
            let mut line = format!(
                "Another step takes up the {} left",
                count_of(ledger.order().len(), "report")
            );
            if !ledger.resting.is_empty() {
                let nodes = Vec::from_iter(ledger.resting.iter().map(String::as_str)).join(", ");
                line += &format!(", but not on {nodes}, where nothing succeeded");
            }
            progress.tell(&format!("{line}."));
        }
        progress.bar.finish_and_clear();
        Ok(())
    }

    fn name_the_dead(&self, claims: &[(usize, String, Fate)], progress: &Progress<W>) {
        let dead = Vec::from_iter(
            claims
                .iter()
                .filter(|(.., fate)| matches!(fate, Fate::Died)),
        );
        for (index, task, _) in dead.iter().take(MAX_NAMED) {
            let file = shown(self.items[*index].files()[0]);
            progress.tell(&format!("{task} ended before it had finished {file}."));
        }
        if dead.len() > MAX_NAMED {
            progress.tell(&format!(
                "The same goes for {} more.",
                dead.len() - MAX_NAMED
            ));
        }
    }

    /// Takes an outcome from the store. A failure waits for the ledger's decision.
    fn collect(&self, index: usize, progress: &mut Progress<W>) -> Option<Fate> {
        Some(match self.store.get::<W>(&self.keys[index])? {
            Ok(output) => {
                progress.settle(index, Ok(output));
                Fate::Done
            }
            Err(reason) => {
                self.store.remove(&self.keys[index]);
                Fate::Failed(reason)
            }
        })
    }

    /// Runs one step on all that is left. Returns each claim, with its item and its task.
    fn run_step(
        &self,
        ledger: &Ledger,
        progress: &mut Progress<W>,
    ) -> Result<Vec<(usize, String, Fate)>> {
        let (order, mut fates) = (ledger.order(), BTreeMap::new());
        let directory = private_directory(&self.store.0, "step-")
            .with_context(|| format!("cannot write to {}", shown(&self.store.0)))?;
        let items = order
            .iter()
            .map(|index| (&self.items[*index], self.keys[*index].clone()));
        Plan::write(
            directory.path(),
            self.options,
            self.manifests,
            &ledger.resting,
            items.collect(),
        )?;

        let avoided = Vec::from_iter(ledger.resting.iter().map(String::as_str));
        let srun = Srun::start(
            self.srun_options,
            W::NAME,
            directory.path(),
            order.len(),
            &avoided,
        )?;
        let is_cancelled = srun.follow(|line| match line {
            Line::Done(place) => {
                let fate = order
                    .get(place)
                    .and_then(|index| self.collect(*index, progress));
                fates.extend(fate.map(|fate| (place, fate)));
            }
            Line::Message(text) => progress.tell(text.trim_start_matches("slurm-nsys: ")),
        })?;
        ensure!(
            !is_cancelled,
            "the step was cancelled. The same command goes on from what it had finished."
        );

        // A task may have died between storing an outcome and saying so.
        let (claims, stored) = (names_in(directory.path()), names_in(&self.store.0));
        let claim = |(place, index): (usize, usize)| {
            let is_stored = stored.contains(&self.keys[index]);
            let fate = fates
                .remove(&place)
                .or_else(|| is_stored.then(|| self.collect(index, progress))?);
            let fate = fate.or(claims.contains(&claim_name(place)).then_some(Fate::Died))?;
            let task = fs::read_to_string(directory.path().join(claim_name(place))).ok();
            Some((
                index,
                task.filter(|task| !task.is_empty())
                    .unwrap_or("a task".into()),
                fate,
            ))
        };
        Ok(order.into_iter().enumerate().filter_map(claim).collect())
    }
}
