//! The environment in which nsys itself runs.

use crate::paths::DEFAULT_PATH;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub type Variables = Vec<(OsString, OsString)>;

pub const PRELOAD: &str = "LD_PRELOAD";

/// This variable holds settings of nsys's `config.ini`, with semicolons between them.
const DIRECTIVES: &str = "NSYS_CONFIG_DIRECTIVES";

/// nsys otherwise spends most of the time after a large capture on squeezing a file that it deletes
/// once it is converted. The report is the same.
const FAST_COMPRESSION: &str = "UseLZ4HighCompression=false";

/// Returns the user's environment, with private scratch and without the user's preloads.
pub fn for_nsys(user: &Variables, scratch: &Path) -> Variables {
    let mut variables: BTreeMap<OsString, OsString> = user.iter().cloned().collect();
    variables.remove(OsStr::new(PRELOAD));
    // nsys cannot pass on a text that is not UTF-8. The program still gets these variables.
    variables.retain(|name, value| name.to_str().is_some() && value.to_str().is_some());
    variables.insert("TMPDIR".into(), scratch.into());
    variables
        .entry("HOME".into())
        .or_insert_with(|| scratch.into());
    variables
        .entry("PATH".into())
        .or_insert_with(|| DEFAULT_PATH.into());
    let directives = variables.entry(DIRECTIVES.into()).or_default();
    if !directives.to_string_lossy().contains("LZ4") {
        let separator = if directives.is_empty() { "" } else { ";" };
        *directives = [OsStr::new(FAST_COMPRESSION), directives].join(OsStr::new(separator));
    }
    variables.into_iter().collect()
}

pub fn get<'a>(variables: &'a Variables, name: &OsStr) -> Option<&'a OsString> {
    variables
        .iter()
        .find(|(own, _)| own == name)
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_directives_stay_and_may_choose_the_compression() {
        let given = |own: &str| {
            let variables = for_nsys(
                &vec![(DIRECTIVES.into(), own.into())],
                Path::new("/scratch"),
            );
            get(&variables, DIRECTIVES.as_ref()).cloned().unwrap()
        };
        let expected = [
            FAST_COMPRESSION,
            "UseLZ4HighCompression=false;A=1",
            "A=1;UseLZ4=false",
        ];
        assert_eq!(["", "A=1", "A=1;UseLZ4=false"].map(given), expected);
    }
}
