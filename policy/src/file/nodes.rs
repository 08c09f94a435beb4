//! Matches node names against Slurm's host lists, which may also use `*` and `?` as in a shell. A
//! list is never expanded, so its ranges can be of any size.

use serde::Deserialize;
use slurm_nsys_protocol::text::quote;

/// Slurm's limit on a host's name.
const MAX_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Char(u8),
    AnyChar,
    AnyText,
    /// Ranges of numbers, each as its first, its last, and the width to which zeros pad them.
    Numbers(Vec<(u64, u64, usize)>),
}

/// A list of names, each of which is a sequence of parts.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct NodePattern(Vec<Vec<Part>>);

/// Parses the text between square brackets, such as `01-16,20`.
fn numbers(text: &str) -> Option<Part> {
    let number = |digits: &str| {
        digits
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| digits.parse().ok())?
    };
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.trim(), last.trim());
        Some((number(first)?, number(last)?, first.len())).filter(|(first, last, _)| first <= last)
    };
    text.split(',')
        .map(range)
        .collect::<Option<_>>()
        .map(Part::Numbers)
}

impl TryFrom<String> for NodePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{} is not a node list. Write it as \"gpu[01-16,20]\" or \"gpu*\".",
                quote(&text)
            )
        };
        let (mut names, mut parts, mut rest) = (Vec::new(), Vec::new(), text.as_str());
        while let Some(first) = rest.bytes().next() {
            if !first.is_ascii_alphanumeric() && !b"-_.*?[, ".contains(&first) {
                return Err(malformed());
            }
            rest = &rest[1..];
            match first {
                b',' | b' ' => names.push(std::mem::take(&mut parts)),
                b'*' => parts.push(Part::AnyText),
                b'?' => parts.push(Part::AnyChar),
                b'[' => {
                    let (inside, after) = rest.split_once(']').ok_or_else(malformed)?;
                    parts.push(numbers(inside).ok_or_else(malformed)?);
                    rest = after;
                }
                byte => parts.push(Part::Char(byte.to_ascii_lowercase())),
            }
        }
        names.push(parts);
        names.retain(|parts| !parts.is_empty());
        if names.is_empty() {
            Err(malformed())
        } else {
            Ok(NodePattern(names))
        }
    }
}

impl Part {
    fn matches(&self, text: &str) -> bool {
        match self {
            Part::Char(byte) => text.as_bytes() == [*byte],
            Part::AnyChar => text.len() == 1,
            Part::AnyText => true,
            Part::Numbers(ranges) => text.parse::<u64>().is_ok_and(|number| {
                let fits = |&(first, last, width): &_| {
                    (first..=last).contains(&number) && format!("{number:0width$}") == text
                };
                ranges.iter().any(fits)
            }),
        }
    }
}

impl NodePattern {
    pub fn matches(&self, node: &str) -> bool {
        let node = node.to_ascii_lowercase();
        // `places` holds the offsets in the name at which the parts so far can end.
        let advance = |places: Vec<usize>, part: &Part| {
            let reached = |end: &usize| {
                places.iter().any(|start| {
                    node.get(*start..*end)
                        .is_some_and(|text| part.matches(text))
                })
            };
            (0..=node.len()).filter(reached).collect()
        };
        node.len() <= MAX_NAME
            && self
                .0
                .iter()
                .any(|parts| parts.iter().fold(vec![0], advance).contains(&node.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_globs_match_whole_names() {
        let cases = [
            (
                "gpu[01-16,20]",
                "gpu01 gpu16 GPU20",
                "gpu1 gpu17 gpu001 gpu+1 xgpu01 gpu01x",
            ),
            ("n[8-11]", "n8 n10", "n08 n12 n"),
            ("r[1-2]n[1-2], login", "r2n1 login", "r3n1 r1n1,login"),
            ("a*-ib?", "a-ib0 a-b-ibx", "a-ib ba-ib0"),
            ("n1[0-999999999999]", "n10 n1999999999999", "n1 n20"),
        ];
        for (text, inside, outside) in cases {
            let pattern = NodePattern::try_from(text.to_owned()).unwrap();
            assert!(
                inside.split(' ').all(|node| pattern.matches(node)),
                "{text}"
            );
            assert!(
                !outside.split(' ').any(|node| pattern.matches(node)),
                "{text}"
            );
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        for text in [
            "", ",", "n[1-", "n1]", "n[]", "n[a-c]", "n[5-2]", "n[+1]", "né", "n{1,2}",
        ] {
            assert!(NodePattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
