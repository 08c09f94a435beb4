//! Parses `--nsys-args`, which holds the user's own flags for `nsys profile`.

use slurm_nsys_protocol::text::quote;
use std::str::FromStr;

const KEEPS_THE_JOB: &str = "The job's behaviour depends on it, so leave it out.";

/// The flags that the runner sets itself. Each row holds the long name, the short name, and what
/// the user should do instead.
const RESERVED: &[(&str, &str, &str)] = &[
    ("--output", "-o", "Use --nsys-output."),
    (
        "--force-overwrite",
        "-f",
        "Reports are never overwritten, so leave it out.",
    ),
    ("--trace", "-t", "Use --nsys=API,..."),
    ("--sample", "-s", "Use --nsys-sample."),
    ("--delay", "-y", "Use --nsys-capture=time:FROM-TO."),
    ("--duration", "-d", "Use --nsys-capture=time:FROM-TO."),
    ("--stop-on-exit", "-x", KEEPS_THE_JOB),
    ("--inherit-environment", "-n", KEEPS_THE_JOB),
    ("--kill", "", KEEPS_THE_JOB),
    ("--wait", "", KEEPS_THE_JOB),
    ("--session-new", "", KEEPS_THE_JOB),
    ("--run-as", "", KEEPS_THE_JOB),
];

/// The user's arguments. Each is a flag or a flag's value, so nsys cannot take one for the program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtraArgs(Vec<String>);

impl ExtraArgs {
    pub fn words(&self) -> &[String] {
        &self.0
    }

    /// Returns whether the user gave this long flag.
    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|word| flag_of(word) == flag)
    }
}

/// Returns the flag without its value: `--name` for `--name=value`, and `-n` for `-nvalue`.
pub fn flag_of(word: &str) -> &str {
    if word.starts_with("--") {
        word.split_once('=').map_or(word, |(flag, _)| flag)
    } else {
        word.get(..2).unwrap_or(word)
    }
}

impl FromStr for ExtraArgs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text)
            .ok_or("a quote is not closed, or a backslash ends the value. Quote as in a shell.")?;
        let mut value_may_follow = false;
        for word in &words {
            let is_flag = word.starts_with('-') && !matches!(word.as_str(), "-" | "--");
            if !is_flag && (!value_may_follow || word == "--") {
                return Err(format!(
                    "{} is not a flag. Give only flags of 'nsys profile', such as \
                     --backtrace=dwarf.",
                    quote(word)
                ));
            }
            let flag = flag_of(word);
            let reserved = RESERVED
                .iter()
                .find(|(long, short, _)| [*long, *short].contains(&flag));
            if let Some((long, _, fix)) = reserved.filter(|_| is_flag) {
                return Err(format!("slurm-nsys sets {long} itself. {fix}"));
            }
            value_may_follow = is_flag && flag == word;
        }
        Ok(ExtraArgs(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_split_as_in_a_shell_and_nothing_expands() {
        let args: ExtraArgs = r#"-b dwarf --env-var='A=$(x) `y`; z'"#.parse().unwrap();
        assert_eq!(args.words(), ["-b", "dwarf", "--env-var=A=$(x) `y`; z"]);
        assert!(args.has("--env-var") && !args.has("--env"));
    }

    #[test]
    fn a_word_that_nsys_would_run_is_refused() {
        for text in ["ls", "--stats=true ls", "-b dwarf ls", "-b -- ls", "'open"] {
            assert!(text.parse::<ExtraArgs>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_reserved_flag_points_to_our_option() {
        for text in ["-o x", "-ox", "--output=x", "--output x"] {
            let error = text.parse::<ExtraArgs>().unwrap_err();
            assert!(error.ends_with("Use --nsys-output."), "{text}: {error}");
        }
    }
}
