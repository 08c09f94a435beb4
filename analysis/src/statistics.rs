//! The few statistics that the analyses use. All of them withstand outliers.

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
    fn the_score_goes_by_ranks_and_not_by_sizes() {
        let expected = (1.0 + 2.0 + 3.0 - 4.0) / 30_f64.sqrt();
        assert_eq!(signed_rank_score(&[0.0, 1.0, 2.0, 3.0, -1e9]), expected);
        assert_eq!(
            [signed_rank_score(&[5.0, -5.0]), signed_rank_score(&[])],
            [0.0; 2]
        );
    }
}
