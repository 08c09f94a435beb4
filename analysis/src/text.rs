//! Formats paths and lists of ranks for messages.

use slurm_nsys_protocol::text::clean;
use std::ops::RangeInclusive;
use std::path::Path;

/// A list of ranks in a sentence is cut after this many characters.
pub(crate) const MAX_LIST: usize = 60;

/// Returns a path that is safe to print, and short enough for a sentence.
pub fn shown(path: &Path) -> String {
    clean(&path.to_string_lossy(), 1000)
}

/// Returns a path that is safe to print, and whole, so that a script can open it.
pub fn shown_in_full(path: &Path) -> String {
    clean(&path.to_string_lossy(), 4096)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Words a count, as in `1 report` and `2 reports`.
pub(crate) fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists rising numbers in the form `0-3,7`.
pub(crate) fn rank_list(numbers: impl IntoIterator<Item = u32>) -> String {
    let mut ranges: Vec<RangeInclusive<u32>> = Vec::new();
    for number in numbers {
        match ranges.last_mut() {
            Some(last) if last.end().checked_add(1) == Some(number) => {
                *last = *last.start()..=number
            }
            _ => ranges.push(number..=number),
        }
    }
    let text = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    ranges.iter().map(text).collect::<Vec<_>>().join(",")
}

/// Names `count` ranks, given as a list such as `0-3,7`, briefly enough for a sentence.
pub(crate) fn ranks(list: &str, count: usize) -> String {
    match count {
        1 => format!("rank {}", clean(list, MAX_LIST)),
        _ if list.len() > MAX_LIST => format!("{count} ranks ({})", clean(list, MAX_LIST / 2)),
        _ => format!("ranks {}", clean(list, MAX_LIST)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined() {
        assert_eq!(
            rank_list([0, 1, 2, 5, 7, 8, u32::MAX]),
            "0-2,5,7-8,4294967295"
        );
    }
}
