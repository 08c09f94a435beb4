//! The few statistics that the analyses use.

use serde::{Deserialize, Serialize};

/// For normally distributed values, this many median deviations are one standard deviation.
const MEDIAN_DEVIATIONS_OF_A_SIGMA: f64 = 1.4826;

/// Describes the samples of a time. The median and the spread withstand outliers, and the other two
/// take them in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub samples: u32,
    pub median_ns: f64,
    /// The standard deviation that follows from the median deviation.
    pub spread_ns: f64,
    pub mean_ns: f64,
    pub deviation_ns: f64,
}

impl Figure {
    pub fn of(values: &[f64]) -> Figure {
        let count = values.len().max(1) as f64;
        let middle = median(values.iter().copied()).unwrap_or(0.0);
        let distance = median(values.iter().map(|value| (value - middle).abs())).unwrap_or(0.0);
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Figure {
            samples: values.len() as u32,
            median_ns: middle.round(),
            spread_ns: (distance * MEDIAN_DEVIATIONS_OF_A_SIGMA).round(),
            mean_ns: mean.round(),
            deviation_ns: (squares / (count - 1.0).max(1.0)).sqrt().round(),
        }
    }

    /// Joins the figures of several windows. The median and the spread are estimates.
    pub fn joined(figures: &[Figure]) -> Figure {
        if let [only] = figures {
            return *only;
        }
        let sum = |value: &dyn Fn(&Figure, f64) -> f64| {
            figures
                .iter()
                .map(|own| value(own, own.samples.into()))
                .sum::<f64>()
        };
        let count = sum(&|_, count| count);
        let mean = sum(&|own, count| own.mean_ns * count) / count.max(1.0);
        let squares = sum(&|own, count| {
            own.deviation_ns.powi(2) * (count - 1.0).max(0.0) + (own.mean_ns - mean).powi(2) * count
        });
        let weighted = |value: fn(&Figure) -> f64| {
            Vec::from_iter(
                figures
                    .iter()
                    .flat_map(|own| std::iter::repeat_n(value(own), own.samples as usize)),
            )
        };
        let between = Figure::of(&weighted(|own| own.median_ns));
        let within = median(weighted(|own| own.spread_ns)).unwrap_or(0.0);
        Figure {
            samples: count as u32,
            median_ns: between.median_ns,
            spread_ns: between.spread_ns.max(within),
            mean_ns: mean.round(),
            deviation_ns: (squares / (count - 1.0).max(1.0)).sqrt().round(),
        }
    }

    /// Averages the figures of some workers over `count` of them. The others count as 0.
    pub fn averaged(figures: &[Figure], count: usize) -> Figure {
        let average = |value: fn(&Figure) -> f64| {
            (figures.iter().map(value).sum::<f64>() / count.max(1) as f64).round()
        };
        Figure {
            samples: figures.iter().map(|own| own.samples).max().unwrap_or(0),
            median_ns: average(|own| own.median_ns),
            spread_ns: average(|own| own.spread_ns),
            mean_ns: average(|own| own.mean_ns),
            deviation_ns: average(|own| own.deviation_ns),
        }
    }
}

/// Returns the values in rising order.
pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// Returns the value below which this share of the values lies, or 0 if there are none.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let values = sorted(values);
    let index = (values.len().saturating_sub(1) as f64 * share) as usize;
    values.get(index).copied().unwrap_or(0.0)
}

/// Returns the median of the sorted values without `own`, which is one of at least two of them.
pub fn median_of_others(sorted: &[f64], own: f64) -> f64 {
    let other = |index: usize| {
        if sorted[index] < own {
            sorted[index]
        } else {
            sorted[index + 1]
        }
    };
    let last = sorted.len() - 2;
    other(last / 2).midpoint(other(last.div_ceil(2)))
}

/// Returns the z-score of Wilcoxon's signed-rank test. It says by how many standard deviations the
/// values lean to the positive side, if each were as likely to be negative.
pub fn signed_rank_score(values: &[f64]) -> f64 {
    let mut values = Vec::from_iter(values.iter().copied().filter(|value| *value != 0.0));
    values.sort_unstable_by(|a, b| a.abs().total_cmp(&b.abs()));
    let (mut below, mut sum, mut squares) = (0.0, 0.0, 0.0);
    for ties in values.chunk_by(|a, b| a.abs() == b.abs()) {
        let rank = below + (ties.len() as f64 + 1.0) / 2.0;
        sum += rank * ties.iter().map(|value| value.signum()).sum::<f64>();
        squares += rank * rank * ties.len() as f64;
        below += ties.len() as f64;
    }
    if squares > 0.0 {
        sum / squares.sqrt()
    } else {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_the_others_is_that_of_a_list_without_the_value() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in 2..12 {
            let values = sorted((0..count).map(|_| f64::from(random.u8(..6))));
            for index in 0..count {
                let mut others = values.clone();
                let own = others.remove(index);
                assert_eq!(Some(median_of_others(&values, own)), median(others));
            }
        }
    }

    #[test]
    fn joined_windows_have_the_mean_and_the_deviation_of_all_their_samples() {
        let values = [1e6, 3e6, 2e6, 9e6, 4e6, 5e6];
        let whole = Figure::of(&values);
        assert_eq!((whole.median_ns, whole.mean_ns), (3.5e6, 4e6));
        let singles = Figure::joined(&values.map(|value| Figure::of(&[value])));
        assert_eq!(singles, whole);
        let halves = Figure::joined(&[Figure::of(&values[..3]), Figure::of(&values[3..])]);
        assert_eq!((halves.samples, halves.mean_ns), (6, 4e6));
        assert!((halves.deviation_ns - whole.deviation_ns).abs() <= 1.0);
    }

    #[test]
    fn the_score_goes_by_ranks_and_not_by_sizes() {
        let expected = (1.0 + 2.0 + 3.0 - 4.0) / 30_f64.sqrt();
        assert_eq!(signed_rank_score(&[0.0, 1.0, 2.0, 3.0, -1e9]), expected);
        assert_eq!(
            [signed_rank_score(&[5.0, -5.0]), signed_rank_score(&[])],
            [0.0; 2]
        );
    }
}
