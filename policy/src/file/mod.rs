//! Reads the operators' policy file. [`Policy`] lists its keys.

mod error;
mod nodes;
mod schema;
mod values;

pub use error::Error;
pub use nodes::NodePattern;
pub use schema::{Dcgm, Defaults, Install, Nvml, Persistenced, Policy, Rule, Slurm};
pub use values::{AbsolutePath, DcgmHost, Level, Unit, When};

use crate::trust::{self, Flaw, Untrusted};
use std::io::Read;
use std::path::Path;

pub const PATH: &str = "/etc/slurm-nsys/policy.toml";
pub const MAX_SIZE: u64 = 1 << 20;

/// Reads a policy's text, without its byte order mark.
pub fn read_text(source: impl Read) -> Result<String, Error> {
    let mut bytes = Vec::new();
    source.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::TooLarge);
    }
    if bytes.iter().take(4).any(|byte| *byte == 0) {
        return Err(Error::WideEncoding);
    }
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    str::from_utf8(bytes).map(String::from).map_err(|error| {
        let reason = "this is not UTF-8 text. Save the file as UTF-8.";
        Error::at(bytes, error.valid_up_to(), reason.into())
    })
}

/// Returns the text of the node's policy, or `None` if there is no such file. It fails if anyone
/// but root could have written the file.
pub fn read_installed() -> Result<Option<String>, Error> {
    match trust::open_file(Path::new(PATH)) {
        Ok(file) => read_text(file).map(Some),
        Err(Untrusted {
            flaw: Flaw::Missing,
            ..
        }) => Ok(None),
        Err(untrusted) => Err(untrusted.into()),
    }
}

impl Policy {
    pub fn parse(text: &str) -> Result<Policy, Error> {
        toml::from_str(text).map_err(|error| Error::from_toml(text, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: &[u8]) -> Result<Policy, String> {
        let policy = read_text(bytes).and_then(|text| Policy::parse(&text));
        policy.map_err(|error| error.to_string())
    }

    #[test]
    fn the_shipped_policy_is_the_default() {
        let shipped = include_bytes!("../../../packaging/policy.toml");
        assert_eq!(load(shipped), Ok(Policy::default()));
    }

    #[test]
    fn the_examples_parse_and_have_rules() {
        let shared = include_bytes!("../../../packaging/examples/shared.toml");
        let exclusive = include_bytes!("../../../packaging/examples/exclusive.toml");
        assert!(
            !load(shared).unwrap().rules.is_empty() && !load(exclusive).unwrap().rules.is_empty()
        );
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let plain = "version = 1\n[defaults]\ntrace = [\"OSRT\"]\n";
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        assert_eq!(
            load(windows.as_bytes()).unwrap(),
            load(plain.as_bytes()).unwrap()
        );
    }

    #[test]
    fn mistakes_get_their_place_and_the_likely_fix() {
        let cases: &[(&[u8], &str)] = &[
            (
                b"version = 1\n[defaults]\n  scrach = '/x'",
                "line 3, column 3: unknown key 'scrach'. Did you mean 'scratch'?",
            ),
            (b"version\xc2\xa0= 1", "non-breaking space"),
            (
                b"version = 1\n[[rule]]\nnodes = ['n[1-']",
                "not a node list",
            ),
            (
                b"version = 1\n[[rule]]\nmax_ranks = -1",
                "expected a whole number from 0",
            ),
            (b"version = '1'", "expected a small whole number"),
            (b"version = 1\ndcgm = 1", "expected a table"),
            (b"Version = 1", "Did you mean 'version'?"),
            (b"", "version = 1"),
            (b"version = 2", "knows only version 1"),
            (b"version = 1\n[rule]\nallow = true", "double brackets"),
            (
                b"version = 1\n[defaults]\ntrace = ['cdua']",
                "Did you mean 'cuda'?",
            ),
            (b"version = 1\n[defaults]\nscratch = 'tmp'", "absolute path"),
            (b"version = 1\n[[rule]]\nperf_job_level = 0", "from 1 to 2"),
            (
                b"version = 1\n[persistenced]\nunit = '--now'",
                "not a systemd unit",
            ),
            (
                b"version = 1\n# caf\xe9",
                "line 2, column 6: this is not UTF-8",
            ),
            (b"\xff\xfev\0e\0", "UTF-16"),
        ];
        for (text, expected) in cases {
            let error = load(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_endless_file_is_refused_after_one_mebibyte() {
        assert!(matches!(
            read_text(std::io::repeat(b'#')),
            Err(Error::TooLarge)
        ));
    }
}
