//! Masks what looks like a secret in a command line, and in messages that may quote one.
//!
//! Both are shown in what users pass on. To mask too much costs little, so the rules are broad.

use super::secrets::is_name_of_a_secret;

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

/// These name a secret in an argument, though not in the environment, where PWD is a directory.
const FURTHER_WORDS: &[&str] = &["pw", "pwd", "sig", "signature", "bearer"];

/// Also knows names such as `wandbKey`.
fn names_a_secret(name: &str) -> bool {
    let (mut spaced, mut last) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((last.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some('_'));
        spaced.push(c.to_ascii_lowercase());
        last = c;
    }
    let last_word = spaced.rsplit(['-', '_', '.']).next().unwrap_or_default();
    is_name_of_a_secret(&spaced) || FURTHER_WORDS.contains(&last_word)
}

/// Tells whether a word announces that the next is a secret, as `--token`, `wandb.api_key` and
/// `Bearer` do. A file such as `auth.py` and a plain word such as `token` do not.
fn announces_a_secret(word: &str) -> bool {
    let last_part = word.rsplit('.').next().unwrap_or_default();
    let is_a_name = word.starts_with('-') || word.contains(['.', '_']) && !word.contains('/');
    !word.contains(['=', ' '])
        && (is_a_name && names_a_secret(last_part) || word.eq_ignore_ascii_case("bearer"))
}

/// Tells whether a text starts with the `ann:password` of curl's `-u`.
fn is_a_login(flag: &str, text: &str) -> bool {
    ["-u", "--user"].contains(&flag)
        && text
            .split(' ')
            .next()
            .is_some_and(|word| word.contains(':'))
}

/// Returns what may be a login in what follows a URL's `://`. A password can hold a slash.
fn login(rest: &str) -> Option<&str> {
    let (login, _) = rest.split(char::is_whitespace).next()?.rsplit_once('@')?;
    let user = login.split(':').next()?;
    (!user.contains('/')).then_some(login)
}

/// In the directories of a path, a long random word is more likely the hash of a Spack or Nix package.
fn is_shaped_like_a_token(word: &str, is_in_a_directory: bool) -> bool {
    let longest = word.split(['-', '_']).map(str::len).max().unwrap_or(0);
    let is_mixed = word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    let has_start = TOKEN_STARTS.iter().any(|start| word.starts_with(start));
    longest >= RANDOM_ANYWHERE && is_mixed && !is_in_a_directory
        || has_start && (longest >= RANDOM_AFTER_A_START || is_mixed && word.len() >= 26)
}

/// Masks the secrets in one message or argument, which may be a whole script or a piece of JSON. It cannot be
/// told where a value ends in those, so all that follows the name of a secret is masked.
pub fn masked(argument: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let (mut out, mut rest, mut is_in_a_path) = (String::new(), argument, false);
    while let Some(first) = rest.chars().next() {
        if let Some(login) = rest.strip_prefix("://").and_then(login) {
            out += &format!("://{MASK}");
            rest = &rest["://".len() + login.len()..];
            continue;
        }
        let end = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(end.max(first.len_utf8()));
        let ends_a_path = |c: char| c.is_whitespace() || "=?'\"".contains(c);
        is_in_a_path = !ends_a_path(first)
            && (is_in_a_path || first == '/' && (out.is_empty() || out.ends_with(ends_a_path)));
        let is_in_a_directory =
            is_in_a_path && after.chars().find(|c| *c == '/' || ends_a_path(*c)) == Some('/');
        out += if is_shaped_like_a_token(word, is_in_a_directory) {
            MASK
        } else {
            word
        };
        let value = after.trim_start_matches(['"', '\'', '\\', ']', ' ', '\t', '=', ':']);
        let gap = &after[..after.len() - value.len()];
        let is_its_value = match gap.contains(['=', ':']) {
            true => names_a_secret(word),
            false => {
                gap.contains([' ', '\t']) && (announces_a_secret(word) || is_a_login(word, value))
            }
        };
        if is_its_value && !value.is_empty() {
            return out + gap + MASK;
        }
        rest = after;
    }
    out
}

/// Returns a command's words with all that looks like a secret masked, and cuts a long command.
pub fn masked_command(words: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let (mut command, mut room, mut last) = (Vec::new(), MAX_COMMAND_CHARS, String::new());
    for word in words {
        // The margin lets a secret that straddles the cut be recognised.
        let word = String::from_iter(word.as_ref().chars().take(2 * MAX_COMMAND_CHARS));
        let shown = match is_a_login(&last, &word)
            || announces_a_secret(&last) && !word.starts_with("--")
        {
            true => MASK.into(),
            false => masked(&word),
        };
        last = word;
        let Some(left) = room.checked_sub(shown.chars().count() + 1) else {
            command.push(shown.chars().take(room).chain("...".chars()).collect());
            break;
        };
        command.push(shown);
        room = left;
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_by_its_name_or_its_shape() {
        let hex = "0123456789abcdef0123456789abcdef01234567";
        let cases: [(&[&str], &str); 18] = [
            (&["curl -u ann:a b"], "curl -u ***"),
            (&[&format!("https://host/{hex}/x")], "https://host/***/x"),
            (
                &["--wandbKey=a", "--db-pw", "a"],
                "--wandbKey=*** --db-pw ***",
            ),
            (&["wandb.api_key", "a", "lr", "1"], "wandb.api_key *** lr 1"),
            (&["--auth", "Bearer", "a", "b"], "--auth *** *** b"),
            (
                &["-u", "ann:a", "https://a@host/x?sig=a"],
                "-u *** https://***@host/x?sig=***",
            ),
            (
                &["db://ann:a/b@host", "s3://b/x@2"],
                "db://***@host s3://b/x@2",
            ),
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
        let command = "/spack/python-3.11.7-abcdefghijklmnopqrstuvwxyz234567/hf_training/bin/python train_with_a_very_long_name_of_2026.py \
                       --tokenizer gpt2 --max-tokens=5 --token-file t --out s3://b/key/x token a -u auth.py b";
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
