//! Compares two figures, and tells a change from noise.

use crate::statistics::Figure;
use serde::Serialize;

/// With fewer samples than this on either side, their spread says nothing.
pub const MIN_SAMPLES: u32 = 3;
/// A change of up to this share is then taken for noise.
pub const NOISE_OF_ONE_SAMPLE: f64 = 0.02;
/// A change must be this many standard errors, and more with few samples.
const STANDARD_ERRORS: f64 = 3.0;
/// The standard error of a median is this many times that of a mean.
const ERROR_OF_A_MEDIAN: f64 = 1.25;
/// The mean leads if it has changed by this many times as much as the median.
const MEAN_LEADS: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Median,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Slower,
    Faster,
    Noise,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    pub before_ns: f64,
    pub after_ns: f64,
    pub change_ns: f64,
    /// This is `None` if there was no time before.
    pub percent: Option<f64>,
    /// A change of up to this size is noise.
    pub noise_ns: f64,
    pub verdict: Verdict,
}

/// Noise is the runs' own spread from sample to sample, or the uncertainty of the statistic if that
/// is larger. The uncertainty alone would shrink to nothing in long runs, whose iterations are not
/// independent.
fn noise(sides: [&Figure; 2], statistic: Statistic) -> f64 {
    let [before, after] = sides;
    let samples = before.samples.min(after.samples);
    if samples < MIN_SAMPLES {
        let floor = NOISE_OF_ONE_SAMPLE * before.mean_ns.max(after.mean_ns);
        return floor.max(before.spread_ns.min(after.spread_ns));
    }
    let variance = |own: &Figure| {
        let deviation = match statistic {
            Statistic::Median => own.spread_ns * ERROR_OF_A_MEDIAN,
            Statistic::Mean => own.deviation_ns,
        };
        deviation.powi(2) / f64::from(own.samples)
    };
    let errors = STANDARD_ERRORS * (1.0 + 2.0 / f64::from(samples - 1));
    let uncertainty = errors * (variance(before) + variance(after)).sqrt();
    uncertainty.max(before.spread_ns).max(after.spread_ns)
}

impl Change {
    pub fn of(sides: [&Figure; 2], statistic: Statistic) -> Change {
        let [before_ns, after_ns] = sides.map(|own| match statistic {
            Statistic::Median => own.median_ns,
            Statistic::Mean => own.mean_ns,
        });
        let (change_ns, noise_ns) = (after_ns - before_ns, noise(sides, statistic).round());
        Change {
            before_ns,
            after_ns,
            change_ns,
            percent: (before_ns > 0.0).then(|| 100.0 * change_ns / before_ns),
            noise_ns,
            verdict: match () {
                () if change_ns > noise_ns => Verdict::Slower,
                () if change_ns < -noise_ns => Verdict::Faster,
                () => Verdict::Noise,
            },
        }
    }

    /// Returns the statistic that shows what has happened. One checkpoint cannot hide a change of
    /// the median, and stalls that recur show only in the mean.
    pub fn telling_statistic(sides: [&Figure; 2]) -> Statistic {
        let [median, mean] = [Statistic::Median, Statistic::Mean].map(|own| Change::of(sides, own));
        let says_more = mean.verdict != median.verdict
            || mean.change_ns.abs() > MEAN_LEADS * median.change_ns.abs();
        match mean.verdict != Verdict::Noise && says_more {
            true => Statistic::Mean,
            false => Statistic::Median,
        }
    }
}
