//! Reads `nsys profile --help`. Version numbers do not tell which flags an install has.

use std::collections::HashMap;

/// Maps each flag to the quoted words of its description. The flag's values are among those words.
#[derive(Debug, Default)]
pub struct Help(HashMap<String, Vec<String>>);

impl Help {
    pub fn parse(text: &str) -> Help {
        let mut flags: HashMap<String, Vec<String>> = HashMap::new();
        let mut current = None;
        for line in text.lines() {
            if let Some(flag) = heading(line) {
                flags.entry(flag.into()).or_default();
                let short = line
                    .split_whitespace()
                    .find_map(|word| word.strip_suffix(',').filter(|word| word.len() == 2));
                flags.extend(short.map(|short| (short.into(), Vec::new())));
                current = Some(flag);
            } else if let Some(values) = current.and_then(|flag| flags.get_mut(flag)) {
                values.extend(line.split('\'').skip(1).step_by(2).map(String::from));
            }
        }
        Help(flags)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.0.contains_key(flag)
    }

    /// Returns those of the words that are flags of this command, or their values.
    pub fn own_words(&self, words: &[String]) -> Vec<String> {
        let mut is_own = false;
        let keep = |word: &&String| {
            if word.starts_with('-') {
                is_own = self.has(slurm_nsys_job::request::flag_of(word));
            }
            is_own
        };
        words.iter().filter(keep).cloned().collect()
    }

    /// Returns this install's spelling of a flag's value, if it has the value.
    pub fn value(&self, flag: &str, wanted: &str) -> Option<&str> {
        let values = self.0.get(flag)?;
        let exact = values.iter().find(|value| *value == wanted);
        let found = exact.or_else(|| {
            values
                .iter()
                .find(|value| value.eq_ignore_ascii_case(wanted))
        });
        found.map(String::as_str)
    }
}

/// Returns the flag that a line such as `(Experimental) -t, --trace=<api>` introduces.
fn heading(line: &str) -> Option<&str> {
    // Descriptions are indented further, and may also begin with a flag.
    let line = line
        .strip_prefix('\t')
        .filter(|rest| rest.starts_with(['-', '(']))?;
    let flag = &line[line.find("--")?..];
    flag.split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_give_flags_and_descriptions_give_values() {
        let help = Help::parse(
            "usage\n\t-t, --trace=\n\n\t   One of 'cuDNN-verbose', \n\t   'osrt'. See\n\t   \
             --other too.\n\t(Experimental) --late=<x>\n\t   Try 'true'.\n",
        );
        assert!(help.has("--trace") && help.has("--late") && !help.has("--other"));
        assert_eq!(
            help.value("--trace", "cudnn-verbose"),
            Some("cuDNN-verbose")
        );
        assert_eq!(help.value("--trace", "osrt"), Some("osrt"));
        assert_eq!(help.value("--trace", "true"), None);
        let words = ["--other", "a", "-t", "b", "-x1", "--late=c"].map(String::from);
        assert_eq!(help.own_words(&words), ["-t", "b", "--late=c"]);
    }
}
