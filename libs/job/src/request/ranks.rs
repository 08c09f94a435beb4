//! Parses `--nsys-ranks`, which says which tasks of a step are profiled.

use slurm_nsys_protocol::text::{closest, quote};
use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ranks {
    #[default]
    All,
    FirstPerNode,
    /// The ranks in these ranges. There is at least one range.
    List(Vec<RangeInclusive<u32>>),
}

impl Ranks {
    /// Returns the profiled ranks among those on one node, lowest first.
    pub fn select(&self, on_node: &[u32]) -> Vec<u32> {
        let mut ranks = on_node.to_vec();
        ranks.sort_unstable();
        match self {
            Ranks::All => {}
            Ranks::FirstPerNode => ranks.truncate(1),
            Ranks::List(list) => ranks.retain(|rank| list.iter().any(|range| range.contains(rank))),
        }
        ranks
    }

    /// Returns the lowest selected rank. The step may have too few tasks to include it.
    pub fn lowest(&self) -> u32 {
        match self {
            Ranks::List(list) => list.iter().map(|range| *range.start()).min().unwrap_or(0),
            _ => 0,
        }
    }

    /// Returns how many profiled ranks come before `rank`, which runs on the node with index
    /// `node`.
    pub fn position(&self, rank: u32, node: u32) -> u32 {
        match self {
            Ranks::All => rank,
            Ranks::FirstPerNode => node,
            Ranks::List(list) => (0..rank)
                .filter(|other| list.iter().any(|range| range.contains(other)))
                .count() as u32,
        }
    }

    /// Returns the highest rank that the user gave by number.
    pub fn highest_named(&self) -> Option<u32> {
        match self {
            Ranks::List(list) => list.iter().map(|range| *range.end()).max(),
            _ => None,
        }
    }
}

impl FromStr for Ranks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "all" => return Ok(Ranks::All),
            "first-per-node" => return Ok(Ranks::FirstPerNode),
            _ => {}
        }
        let malformed = || {
            let fix = match closest(text, ["all", "first-per-node"]) {
                Some(word) => format!("Did you mean '{word}'?"),
                None => "Write all, first-per-node, or numbers such as 0,4-7.".into(),
            };
            format!("{} is not a list of ranks. {fix}", quote(text))
        };
        let tight = text.split('-').map(str::trim).collect::<Vec<_>>().join("-");
        let mut list = Vec::new();
        for item in tight
            .split([',', ' ', '\t'])
            .filter(|item| !item.is_empty())
        {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) else {
                return Err(malformed());
            };
            if first > last {
                return Err(format!(
                    "the range {first}-{last} runs backwards. Write {last}-{first}."
                ));
            }
            list.push(first..=last);
        }
        if list.is_empty() {
            return Err(malformed());
        }
        Ok(Ranks::List(list))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_selects_from_a_nodes_ranks() {
        let select = |text: &str| text.parse::<Ranks>().unwrap().select(&[7, 1, 3, 5]);
        assert_eq!(select("ALL"), [1, 3, 5, 7]);
        assert_eq!(select("First-Per-Node"), [1]);
        assert_eq!(select(" 5 - 4000000000 , 0 1"), [1, 5, 7]);
    }

    #[test]
    fn the_ends_of_a_list_do_not_depend_on_its_order() {
        let ranks: Ranks = "8-9,2".parse().unwrap();
        assert_eq!((ranks.lowest(), ranks.highest_named()), (2, Some(9)));
        assert_eq!([2, 8, 9].map(|rank| ranks.position(rank, 0)), [0, 1, 2]);
    }

    #[test]
    fn malformed_lists_are_refused() {
        for text in [
            "",
            ",",
            "-1",
            "1-",
            "7-4",
            "1-2-3",
            "a",
            "0;1",
            "99999999999",
        ] {
            assert!(text.parse::<Ranks>().is_err(), "{text}");
        }
    }
}
