//! Recognises what looks like a secret.
//!
//! nsys stores the program's environment in the report, so the user is warned of such variables. The
//! command line is shown in what users pass on, so such arguments are masked.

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

const MASK: &str = "***";
/// A command is cut after this many characters.
const MAX_COMMAND_CHARS: usize = 2000;
/// Hugging Face, OpenAI, GitHub, GitLab, Slack, AWS, Google, NGC and JWTs start their tokens so.
const TOKEN_STARTS: &[&str] = &[
    "hf_",
    "sk-",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "nvapi-",
    "eyJ",
];
/// So many letters and digits in a row are random, in a word with such a start and in any other.
const RANDOM_AFTER_A_START: usize = 12;
const RANDOM_ANYWHERE: usize = 32;

fn is_name_of_a_secret(name: &str) -> bool {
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

fn is_shaped_like_a_token(word: &str) -> bool {
    let longest = word.split(['-', '_']).map(str::len).max().unwrap_or(0);
    let is_mixed = word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    let has_start = TOKEN_STARTS.iter().any(|start| word.starts_with(start));
    longest >= RANDOM_ANYWHERE && is_mixed
        || has_start && (longest >= RANDOM_AFTER_A_START || is_mixed && word.len() >= 26)
}

/// Masks the secrets in one argument, which may be a whole script or a piece of JSON. It cannot be
/// told where a value ends in those, so all that follows the name of a secret is masked.
fn masked(argument: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let (mut out, mut rest) = (String::new(), argument);
    while let Some(first) = rest.chars().next() {
        if let Some(login) = rest.strip_prefix("://").and_then(login) {
            out += &format!("://{MASK}");
            rest = &rest["://".len() + login.len()..];
            continue;
        }
        let end = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(end.max(first.len_utf8()));
        out += if is_shaped_like_a_token(word) {
            MASK
        } else {
            word
        };
        let value = after.trim_start_matches(['"', '\'', '\\', ']', ' ', '\t', '=', ':']);
        let gap = &after[..after.len() - value.len()];
        let is_given_a_value = gap.contains(['=', ':']) || word.starts_with('-') && !gap.is_empty();
        if is_given_a_value && !value.is_empty() && is_name_of_a_secret(word) {
            return out + gap + MASK;
        }
        rest = after;
    }
    out
}

/// Returns a command's words with all that looks like a secret masked, and cuts a long command.
pub fn masked_command(words: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let (mut command, mut room, mut follows_a_name) = (Vec::new(), MAX_COMMAND_CHARS, false);
    for word in words {
        // The margin lets a secret that straddles the cut be recognised.
        let word = String::from_iter(word.as_ref().chars().take(2 * MAX_COMMAND_CHARS));
        let shown = match follows_a_name && !word.starts_with("--") {
            true => MASK.into(),
            false => masked(&word),
        };
        follows_a_name = word.starts_with('-') && !word.contains('=') && is_name_of_a_secret(&word);
        let Some(left) = room.checked_sub(shown.chars().count() + 1) else {
            command.push(shown.chars().take(room).chain("...".chars()).collect());
            break;
        };
        command.push(shown);
        room = left;
    }
    command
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

    #[test]
    fn a_secret_is_masked_by_its_name_or_its_shape() {
        let hex = "0123456789abcdef0123456789abcdef01234567";
        let cases: [(&[&str], &str); 11] = [
            (
                &["t.py", "--hf-token", "a b", "-v"],
                "t.py --hf-token *** -v",
            ),
            (&["--apiKey=a", "--lr=1"], "--apiKey=*** --lr=1"),
            (&["env", "PGPASSWORD=a b", "x"], "env PGPASSWORD=*** x"),
            (&["+wandb.api_key=a"], "+wandb.api_key=***"),
            (&["-c", "t.py --password 'a b'"], "-c t.py --password '***"),
            (
                &[r#"{"lr": 1, "secret": "a"}"#],
                r#"{"lr": 1, "secret": "***"#,
            ),
            (&["-H", "Authorization: Bearer a"], "-H Authorization: ***"),
            (
                &["db://ann:p@w@host/x?token=a"],
                "db://***@host/x?token=***",
            ),
            (&["login", hex, "é"], "login *** é"),
            (&["--x=hf_abcdefghijklmnop/y"], "--x=***/y"),
            (
                &["--use-auth-token", "--lr", "1"],
                "--use-auth-token --lr 1",
            ),
        ];
        for (words, expected) in cases {
            let once = masked_command(words);
            assert_eq!(once.join(" "), expected);
            assert_eq!(masked_command(&once), once);
        }
    }

    #[test]
    fn an_ordinary_command_is_left_alone() {
        let command = "/opt/conda/envs/hf_training/bin/python train_with_a_very_long_name_of_2026.py \
                       --tokenizer gpt2 --max-tokens=5 --token-file t --out s3://b/key/x token a";
        assert_eq!(masked_command(command.split(' ')).join(" "), command);
    }

    #[test]
    fn a_long_command_is_cut_only_after_it_is_masked() {
        let filler = "x ".repeat(MAX_COMMAND_CHARS / 2 - 8);
        let script = format!("{filler}{} and more of it", "a1".repeat(20));
        let command = masked_command([&*script, "more"]);
        assert_eq!(command, [format!("{filler}*** and more of ...")]);
    }
}
