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
/// A mean must also change by this many standard errors of its own. Stalls of any one length reach
/// that once there are three of them.
const ERRORS_OF_STALLS: f64 = 1.6;
/// Two estimates of one noise may differ by this factor. Beyond it, one has taken in stalls.
const CHANCE_FACTOR: f64 = 2.5;
/// The spread between iterations excuses no change of more than this share. It is often a pattern,
/// as with gradient accumulation.
const MOST_EXCUSED_BY_SPREAD: f64 = 0.05;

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

/// Noise is the spread from sample to sample that both runs have, or the uncertainty of the statistic
/// if that is larger. The uncertainty alone would shrink to nothing in long runs, whose iterations
/// are not independent.
fn noise(sides: [&Figure; 2], statistic: Statistic) -> f64 {
    let [before, after] = sides;
    let (size, spread) = (
        before.mean_ns.max(after.mean_ns),
        before.spread_ns.min(after.spread_ns),
    );
    let samples = before.samples.min(after.samples);
    if samples < MIN_SAMPLES {
        return spread.max(NOISE_OF_ONE_SAMPLE * size);
    }
    let error = |deviation: &dyn Fn(&Figure) -> f64| {
        let variances = sides.map(|own| deviation(own).powi(2) / f64::from(own.samples));
        (variances[0] + variances[1]).sqrt()
    };
    // Few samples can lie close together by chance. This grows as Student's t does, with a margin.
    let freedom = f64::from(samples - 1);
    let errors = STANDARD_ERRORS * (1.0 + 2.0 / freedom + 14.0 / freedom.powi(2));
    let uncertainty = match statistic {
        Statistic::Median => errors * error(&|own| own.spread_ns * ERROR_OF_A_MEDIAN),
        // Stalls that only one run has are the change, and must not pass for its noise.
        Statistic::Mean => {
            let most = CHANCE_FACTOR * before.deviation_ns.min(after.deviation_ns);
            let usual = errors * error(&|own| own.deviation_ns.min(most).max(own.spread_ns));
            usual.max(ERRORS_OF_STALLS * error(&|own| own.deviation_ns))
        }
    };
    uncertainty.max(spread.min(MOST_EXCUSED_BY_SPREAD * size))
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

    /// Returns the statistic that shows what has happened. The mean is what a job pays for, but one
    /// checkpoint can drown it. So the median is taken only where the mean does not contradict it.
    pub fn telling_statistic(sides: [&Figure; 2]) -> Statistic {
        let [median, mean] = [Statistic::Median, Statistic::Mean].map(|own| Change::of(sides, own));
        let apart = (mean.change_ns - median.change_ns).abs();
        let knows_better = match mean.verdict {
            Verdict::Noise => {
                let is_drowned = mean.noise_ns > CHANCE_FACTOR * median.noise_ns;
                apart > mean.noise_ns || median.verdict != Verdict::Noise && !is_drowned
            }
            _ => median.verdict != mean.verdict || apart > median.noise_ns,
        };
        if knows_better {
            Statistic::Mean
        } else {
            Statistic::Median
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the verdict and the rounded percentage for two series of milliseconds with 1% of jitter.
    fn judge(
        before: (usize, &dyn Fn(usize) -> f64),
        after: (usize, &dyn Fn(usize) -> f64),
    ) -> (Verdict, i64) {
        let mut random = fastrand::Rng::with_seed(1);
        let figures = [before, after].map(|(count, ms)| {
            Figure::of(&Vec::from_iter(
                (0..count).map(|at| ms(at) * (0.995e6 + 1e4 * random.f64())),
            ))
        });
        let change = Change::of(
            figures.each_ref(),
            Change::telling_statistic(figures.each_ref()),
        );
        (change.verdict, change.percent.unwrap().round() as i64)
    }

    fn stalls(every: usize, ms: f64) -> impl Fn(usize) -> f64 {
        move |at| if at % every == every - 1 { ms } else { 100.0 }
    }

    #[test]
    fn stalls_are_a_regression_once_they_recur() {
        assert_eq!(
            judge((200, &|_| 100.0), (200, &stalls(150, 5100.0))).0,
            Verdict::Noise
        );
        assert_eq!(
            judge((200, &|_| 100.0), (200, &stalls(50, 5100.0))),
            (Verdict::Slower, 100)
        );
    }

    #[test]
    fn the_same_uneven_program_is_no_regression() {
        assert_eq!(
            judge((250, &stalls(100, 5100.0)), (310, &stalls(100, 5100.0))).0,
            Verdict::Noise
        );
        assert_eq!(
            judge(
                (41, &stalls(2, 160.0)),
                (41, &|at| stalls(2, 160.0)(at + 1))
            )
            .0,
            Verdict::Noise
        );
        // The later run is so long that each of its samples is the mean of four iterations.
        assert_eq!(
            judge((1000, &stalls(4, 200.0)), (550, &|_| 125.0)).0,
            Verdict::Noise
        );
    }

    #[test]
    fn unevenness_excuses_no_certain_regression() {
        let starved = |at: usize| 100.0 + (at % 10 * 4) as f64;
        assert_eq!(
            judge((200, &|_| 100.0), (200, &starved)),
            (Verdict::Slower, 18)
        );
        let slower = |at| 1.25 * stalls(2, 160.0)(at);
        assert_eq!(
            judge((200, &stalls(2, 160.0)), (200, &slower)),
            (Verdict::Slower, 25)
        );
    }

    #[test]
    fn chance_gets_a_verdict_in_under_one_of_a_hundred_comparisons() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [3, 5, 10, 20, 50] {
            let mut sample = || 1e8 + (0..4).map(|_| 1e7 * random.f64()).sum::<f64>();
            let mut has_verdict = || {
                let figures =
                    [(); 2].map(|()| Figure::of(&Vec::from_iter((0..count).map(|_| sample()))));
                let sides = figures.each_ref();
                Change::of(sides, Change::telling_statistic(sides)).verdict != Verdict::Noise
            };
            let verdicts = (0..2000).filter(|_| has_verdict()).count();
            assert!(verdicts < 20, "{verdicts} of 2000 with {count} iterations");
        }
    }

    #[test]
    fn a_change_within_the_spread_is_noise_however_long_the_runs() {
        let wavering = |at: usize| 100.0 + (at % 7) as f64;
        assert_eq!(
            judge((1000, &wavering), (1000, &|at| wavering(at) + 2.0)),
            (Verdict::Noise, 2)
        );
    }
}
