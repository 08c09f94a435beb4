//! Finds the flag of `--nsys-args` that has kept nsys from starting.

use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Flag, flag_of};
use slurm_nsys_protocol::text::{clean, quote};

/// Returns the position of the flag that nsys has named in its complaint, and that line.
pub fn named_in<'a>(output: &'a str, flags: &[Flag]) -> Option<(usize, &'a str)> {
    let is_in_a_name = |c: char| c.is_alphanumeric() || "-_/.".contains(c);
    let is_advice = |line: &&str| {
        ["usage:", "Try 'nsys", "WARNING"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    output
        .lines()
        .filter(|line| !is_advice(line))
        .find_map(|line| {
            // nsys names a long flag with or without its dashes.
            let is_named = |name: &str| {
                let mut words = line
                    .split(|c| !is_in_a_name(c))
                    .map(|word| word.trim_end_matches('.'));
                words.any(|word| flag_of(word) == name || Some(word) == name.strip_prefix("--"))
            };
            let position = flags
                .iter()
                .position(|flag| is_named(&flag.name) || is_named(flag_of(&flag.words[0])))?;
            Some((position, line))
        })
}

/// `complaint` is what nsys has said.
pub fn notice(flags: &[Flag], complaint: &str, node: &str) -> Notice {
    let words: Vec<_> = flags
        .iter()
        .map(|flag| quote(&flag.words.join(" ")))
        .collect();
    Notice::new(
        Code::FlagRejected,
        format!(
            "nsys on {node} does not start with {} (\"{}\").",
            words.join(", "),
            clean(complaint.trim(), 300)
        ),
        "Correct --nsys-args, or choose another nsys with --nsys-use.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_job::request::ExtraArgs;

    #[test]
    fn a_flag_is_found_however_nsys_names_it() {
        let ExtraArgs(flags) = "--nic-metrics=true --nic x -Z 1 --help".parse().unwrap();
        for (output, position) in [
            ("nic-metrics metrics cannot be collected.", Some(0)),
            ("unrecognised option '--nic=x'", Some(1)),
            ("WARNING: --nic is slow\nunrecognised option '-Z'", Some(2)),
            (
                "Agent lost in /nic/a.cpp\nTry 'nsys profile --help' for more information.",
                None,
            ),
        ] {
            assert_eq!(
                named_in(output, &flags).map(|(position, _)| position),
                position,
                "{output}"
            );
        }
    }
}
