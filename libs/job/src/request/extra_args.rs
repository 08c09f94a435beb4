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
    ("--stop-on-exit", "-x", KEEPS_THE_JOB),
    ("--inherit-environment", "-n", KEEPS_THE_JOB),
    ("--kill", "", KEEPS_THE_JOB),
    ("--wait", "", KEEPS_THE_JOB),
    ("--session-new", "", KEEPS_THE_JOB),
    ("--run-as", "", KEEPS_THE_JOB),
];

/// The other flags whose meaning matters to us, with their short names.
const KNOWN: &[(&str, &str)] = &[
    ("--capture-range", "-c"),
    ("--capture-range-end", ""),
    ("--nvtx-capture", "-p"),
    ("--delay", "-y"),
    ("--duration", "-d"),
    ("--start-later", "-Y"),
    ("--stats", ""),
    ("--export", ""),
    ("--trace-fork-before-exec", ""),
];

/// One flag of the user's, with its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// The full long name if the flag is a known one, and otherwise the name as it was written.
    pub name: String,
    /// The one or two words as they were written.
    pub words: Vec<String>,
}

impl Flag {
    pub fn value(&self) -> &str {
        match &self.words[..] {
            [_, value] => value,
            [word] => {
                let rest = &word[flag_of(word).len()..];
                rest.strip_prefix('=').unwrap_or(rest)
            }
            _ => "",
        }
    }
}

/// The user's arguments. Each is a flag or a flag's value, so nsys cannot take one for the program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtraArgs(pub Vec<Flag>);

impl ExtraArgs {
    pub fn words(&self) -> Vec<String> {
        self.0.iter().flat_map(|flag| flag.words.clone()).collect()
    }

    /// Returns whether the user gave this long flag.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|flag| flag.name == name)
    }

    /// Returns whether the user gave this long flag, and not in order to switch it off.
    pub fn turns_on(&self, name: &str) -> bool {
        let is_on = |flag: &Flag| !["false", "none"].contains(&flag.value());
        self.0.iter().any(|flag| flag.name == name && is_on(flag))
    }

    /// Returns whether nsys is to do more with its report, which it must then convert itself.
    pub fn needs_report(&self) -> bool {
        self.turns_on("--stats") || self.turns_on("--export")
    }
}

/// Spells out a short or abbreviated name of a reserved or known flag. Of two names that start
/// alike, an abbreviation stands for the shorter.
fn full_name(written: &str) -> &str {
    let reserved = RESERVED.iter().map(|(long, short, _)| (*long, *short));
    let stands_for = |(long, short): &(&str, &str)| {
        written == *short || written.len() > "--x".len() && long.starts_with(written)
    };
    let names = reserved.chain(KNOWN.iter().copied()).filter(stands_for);
    names
        .map(|(long, _)| long)
        .min_by_key(|long| long.len())
        .unwrap_or(written)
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
        let mut flags: Vec<Flag> = Vec::new();
        for word in words {
            if word.starts_with('-') && !matches!(word.as_str(), "-" | "--") {
                let name = full_name(flag_of(&word)).to_owned();
                if let Some((.., fix)) = RESERVED.iter().find(|(long, ..)| *long == name) {
                    return Err(format!("slurm-nsys sets {name} itself. {fix}"));
                }
                flags.push(Flag {
                    name,
                    words: vec![word],
                });
                continue;
            }
            match flags.last_mut().map(|flag| &mut flag.words) {
                Some(words)
                    if words.len() == 1 && flag_of(&words[0]) == words[0] && word != "--" =>
                {
                    words.push(word)
                }
                _ => {
                    return Err(format!(
                        "{} is not a flag. Give only flags of 'nsys profile', such as \
                         --backtrace=dwarf.",
                        quote(&word)
                    ));
                }
            }
        }
        Ok(ExtraArgs(flags))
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
        for text in ["-o x", "-ox", "--output=x", "--output x", "--out=x"] {
            let error = text.parse::<ExtraArgs>().unwrap_err();
            assert!(error.ends_with("Use --nsys-output."), "{text}: {error}");
        }
    }
}
