//! Finds variables that look like secrets, because nsys stores the program's environment in the
//! report.

use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_protocol::text::clean;
use std::ffi::OsString;

const MAX_NAMED: usize = 20;
const ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "AUTHORIZATION",
];
const WORDS: &[&str] = &["KEY", "PASS", "PAT", "JWT", "AUTH"];
/// If a name ends in one of these, its value only says where the secret is.
const POINTERS: &[&str] = &["FILE", "PATH", "DIR", "SOCK"];

pub(super) fn is_name_of_a_secret(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let words: Vec<&str> = upper.split(|c: char| !c.is_ascii_alphabetic()).collect();
    let telling =
        |word: &&str| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    words.iter().any(telling) && !words.last().is_some_and(|word| POINTERS.contains(word))
}

/// Returns the user and the password in what follows a URL's `://`.
fn login(rest: &str) -> Option<&str> {
    let authority = rest.split(['/', ' ']).next()?;
    Some(authority.rsplit_once('@')?.0).filter(|login| login.contains(':'))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let has_login = |(_, rest)| login(rest).is_some();
    !value.is_empty()
        && (is_name_of_a_secret(name) || value.split_once("://").is_some_and(has_login))
}

/// The warning names the variables, and never shows their values.
pub fn warning(environment: impl Iterator<Item = (OsString, OsString)>) -> Option<Notice> {
    let mut names: Vec<String> = environment
        .filter(|(name, value)| looks_secret(&name.to_string_lossy(), &value.to_string_lossy()))
        .map(|(name, _)| clean(&name.to_string_lossy(), 60))
        .collect();
    names.sort();
    if names.len() > MAX_NAMED {
        let more = names.split_off(MAX_NAMED).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| {
        Notice::new(
            Code::SecretsInEnvironment,
            format!(
                "the reports will hold your environment, including {}.",
                names.join(", ")
            ),
            "Unset secrets before you profile, or do not share the reports.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_look_alikes() {
        for name in [
            "HF_TOKEN",
            "wandb_api_key",
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "SLURM_JWT",
        ] {
            assert!(looks_secret(name, "x"), "{name}");
        }
        for name in [
            "TOKENIZERS_PARALLELISM",
            "SSH_AUTH_SOCK",
            "HF_TOKEN_PATH",
            "PWD",
            "KEYBOARD",
        ] {
            assert!(!looks_secret(name, "x"), "{name}");
        }
        assert!(looks_secret("DATABASE_URL", "postgres://ann:pw@db/x"));
        assert!(!looks_secret("PROXY", "http://db:80/a@b") && !looks_secret("HF_TOKEN", ""));
    }
}
