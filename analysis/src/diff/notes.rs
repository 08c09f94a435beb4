//! Says what limits a comparison.

use super::change::{Change, MIN_SAMPLES, NOISE_OF_ONE_SAMPLE, Statistic};
use super::model::Measure;
use crate::digest::Kind;
use crate::summary::Summary;
use crate::summary::model::Pace;
use crate::units::time;
use slurm_nsys_protocol::text::clean;

/// A mean that strays from the median by this share is mentioned, even if it gets no verdict.
const NOTABLE_SHARE: f64 = 0.05;
const MAX_NAME_CHARS: usize = 80;

/// Counts the kernels of an average rank.
fn kernels(summary: &Summary) -> Option<f64> {
    let table = summary
        .tables
        .iter()
        .find(|table| table.id == Kind::CudaKernels)?;
    let all: f64 = table.rows.iter().map(|row| row.all.count as f64).sum();
    Some((all / summary.counted().max(1) as f64).round())
}

pub fn notes(
    sides: [&Summary; 2],
    paces: &[Pace; 2],
    measure: Measure,
    statistic: Statistic,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (summary, word) in sides.iter().zip(["earlier", "later"]) {
        if summary.lacks_a_report() {
            notes.push(format!(
                "The {word} run lacks reports, so its figures may mislead. Its summary says which."
            ));
        }
        if summary.runs.len() > 1 {
            notes.push(format!(
                "The {word} side pools {} different runs. Name one by its job and step.",
                summary.runs.len()
            ));
        }
        if measure != Measure::Iteration && summary.pace.is_some() {
            notes.push(format!(
                "Only the {word} run has iterations, so whole runs are compared. \
                 --iteration names the range of one."
            ));
        }
    }
    let [before, after] = paces;
    if before.name != after.name {
        let [before, after] = [before, after].map(|pace| clean(&pace.name, MAX_NAME_CHARS));
        notes.push(format!(
            "An iteration is `{before}` before and `{after}` after. If those are \
             not the same work, pass --iteration."
        ));
    }
    if before.time.samples.min(after.time.samples) < MIN_SAMPLES {
        let amount = if measure == Measure::Iteration {
            "too few"
        } else {
            "no"
        };
        notes.push(format!(
            "There are {amount} iterations to measure the noise by. It is taken to be {}%, or \
             the spread between the workers.",
            NOISE_OF_ONE_SAMPLE * 100.0
        ));
    } else if statistic == Statistic::Mean {
        let [before, after] = [before, after].map(|pace| time(pace.time.median_ns));
        notes.push(format!(
            "Means are compared, as they show more than the medians of {before} and {after}."
        ));
    } else if let [median, mean] =
        [Statistic::Median, Statistic::Mean].map(|own| Change::of([&before.time, &after.time], own))
        && (mean.change_ns - median.change_ns).abs()
            > median.noise_ns.max(NOTABLE_SHARE * median.before_ns)
    {
        notes.push(format!(
            "With the slow iterations, the mean went from {} to {}. They are too few to tell \
             that from chance.",
            time(mean.before_ns),
            time(mean.after_ns)
        ));
    }
    if let (true, [Some(before), Some(after)]) = (measure != Measure::Iteration, sides.map(kernels))
        && (after - before).abs() > NOISE_OF_ONE_SAMPLE * before
    {
        notes.push(format!(
            "A rank ran {before} kernels before and {after} after, so the \
             captures may not hold the same work."
        ));
    }
    notes
}
