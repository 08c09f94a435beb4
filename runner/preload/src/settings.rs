//! Notes the names of the settings files that nsys creates in /tmp, so that the runner can remove
//! them.

use slurm_nsys_protocol::perf::preload;
use std::path::Path;

/// If `path` is such a file, creates an empty file of the same name in TMPDIR. The shim reports
/// these names too, but much later, and nsys may be killed before then.
pub fn note_if_settings(path: &[u8]) -> Option<()> {
    let path = str::from_utf8(path)
        .ok()
        .filter(|path| path.starts_with(preload::SETTINGS))?;
    let mark = Path::new(&std::env::var_os("TMPDIR")?).join(Path::new(path).file_name()?);
    std::fs::File::create_new(mark).ok().map(drop)
}
