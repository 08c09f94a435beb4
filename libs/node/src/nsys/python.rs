//! Chooses the flags of nsys that `--nsys-python` stands for.

use super::compat;
use super::help::Help;
use slurm_nsys_job::notice::{Code, Notice};

/// A flag with its value.
type Flag = (&'static str, &'static str);

const SAMPLING: Flag = ("--python-sampling", "true");
/// nsys's own default is ten times this. A sampled program has crashed at that rate on a busy node.
const RATE: Flag = ("--python-sampling-frequency", "100");
const FORKS: Flag = ("--trace-fork-before-exec", "true");

/// Returns the flags to add, and adds a notice for the one that must stay off.
pub fn flags(help: &Help, version: &str, node: &str, unmet: &mut Vec<Notice>) -> Vec<Flag> {
    const FIX: &str = "Choose nsys 2025.3 or later with --nsys-use.";
    if !help.has(SAMPLING.0) {
        let cause = format!("no Python samples on {node}: this nsys cannot take them.");
        unmet.push(Notice::new(Code::NoPythonSamples, cause, FIX));
        return vec![FORKS];
    }
    // With both flags, each forked child crashes under 2025.1, and some deadlock under 2023.4.
    if compat::is_before(version, 2025, 3) {
        let cause = format!(
            "not tracing forked children on {node}: this nsys can crash or hang them while it \
             samples Python."
        );
        unmet.push(Notice::new(Code::ForksNotTraced, cause, FIX));
        return vec![SAMPLING, RATE];
    }
    vec![SAMPLING, RATE, FORKS]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_flags_come_together_only_where_that_is_safe() {
        let (old, new) = (
            "\t--trace-fork-before-exec=\n",
            "\t--trace-fork-before-exec=\n\t--python-sampling=\n",
        );
        let cases = [
            (old, "2022.4.2", vec![FORKS], vec![Code::NoPythonSamples]),
            (
                new,
                "2025.1.1",
                vec![SAMPLING, RATE],
                vec![Code::ForksNotTraced],
            ),
            (new, "2025.3.2", vec![SAMPLING, RATE, FORKS], vec![]),
        ];
        for (help, version, expected, codes) in cases {
            let mut unmet = Vec::new();
            assert_eq!(
                flags(&Help::parse(help), version, "n1", &mut unmet),
                expected
            );
            assert_eq!(
                Vec::from_iter(unmet.iter().map(|notice| notice.code)),
                codes
            );
        }
    }
}
