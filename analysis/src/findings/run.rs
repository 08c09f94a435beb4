//! The workers that the rules judge, and their names in sentences.

use crate::digest::model::Worker;
use crate::text::rank_list;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeSet;

/// A name from a report is cut after this many characters in a sentence.
const MAX_NAME_CHARS: usize = 80;
const MAX_NAMED: usize = 3;

/// The workers of one step, or of the reports that the user has named together.
pub struct Run<'a> {
    pub workers: Vec<Subject<'a>>,
    /// The workers are known to have run at the same time, as parts of one step.
    pub is_one_step: bool,
    /// Some ranks of the step have no report.
    pub lacks_ranks: bool,
}

pub struct Subject<'a> {
    /// An index into the summary's workers.
    pub index: usize,
    pub rank_index: usize,
    pub rank: Option<u32>,
    /// A name such as `rank 2` or `process 812 of rank 1`.
    pub name: String,
    pub node: Option<&'a str>,
    pub data: &'a Worker,
}

impl Subject<'_> {
    pub fn communicates(&self) -> bool {
        self.data.timeline.has_mpi || self.data.timeline.has_nccl
    }
    fn with_place(&self) -> String {
        let gpus = rank_list(BTreeSet::from_iter(
            self.data.gpus.iter().map(|gpu| gpu.device as u32),
        ));
        let gpus = (!gpus.is_empty()).then(|| format!("GPU {gpus}"));
        let place = Vec::from_iter(
            self.node
                .map(|node| clean(node, MAX_NAME_CHARS))
                .into_iter()
                .chain(gpus),
        );
        match place.is_empty() {
            true => self.name.clone(),
            false => format!("{} ({})", self.name, place.join(", ")),
        }
    }
}

/// Names workers at the start of a sentence, as in `Rank 2 (n2, GPU 1) and rank 3 (n2, GPU 2)`.
pub fn who(workers: &[&Subject]) -> String {
    let mut names = Vec::from_iter(
        workers
            .iter()
            .take(MAX_NAMED)
            .map(|worker| worker.with_place()),
    );
    if workers.len() > MAX_NAMED {
        let nodes = Vec::from_iter(BTreeSet::from_iter(
            workers.iter().map(|worker| worker.node),
        ));
        let place = match nodes[..] {
            [Some(only)] => format!(", all on {},", clean(only, MAX_NAME_CHARS)),
            _ => String::new(),
        };
        names.push(format!("{} more{place}", workers.len() - MAX_NAMED));
    }
    let text = list(&names);
    // A worker with no rank is named after its file, whose spelling must stay.
    match text.split_once(' ') {
        Some(("rank", rest)) => format!("Rank {rest}"),
        Some(("process", rest)) => format!("Process {rest}"),
        _ => text,
    }
}

/// Joins texts as in `a, b and c`.
pub fn list(texts: &[String]) -> String {
    match texts {
        [] => String::new(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

pub fn plain(name: &str) -> String {
    clean(name, MAX_NAME_CHARS)
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", plain(name))
}

/// Names iterations, as in `iterations 7 and 13`.
pub fn iteration_list(numbers: &[u32]) -> String {
    const MAX_LISTED: usize = 6;
    let mut texts = Vec::from_iter(numbers.iter().take(MAX_LISTED).map(u32::to_string));
    texts.extend(
        (numbers.len() > MAX_LISTED).then(|| format!("{} more", numbers.len() - MAX_LISTED)),
    );
    format!(
        "iteration{} {}",
        if numbers.len() == 1 { "" } else { "s" },
        list(&texts)
    )
}
