//! Reads what nsys has printed.

use slurm_nsys_protocol::text::clean;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// No more than this is read of any output of nsys.
const MAX_OUTPUT: u64 = 1 << 20;

/// The end of a file to which nsys prints. A file that cannot be read counts as empty.
pub struct Log(pub String);

impl Log {
    pub fn read(path: &Path) -> Log {
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(path) {
            // This fails on a shorter file, which is then read from its start.
            let _ = file.seek(SeekFrom::End(-(MAX_OUTPUT as i64)));
            let _ = file.take(MAX_OUTPUT).read_to_end(&mut bytes);
        }
        Log(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    /// Returns whether nsys has left a raw capture because it could not run its importer.
    pub fn lacks_importer(&self) -> bool {
        self.contains("importer binary") || self.contains("importer version")
    }

    /// Reads how far nsys is from its last progress bar.
    pub fn percent_done(&self) -> Option<u8> {
        self.0
            .rsplit_once('%')?
            .0
            .rsplit(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }

    /// Returns the last lines of the log as ` ("...")`, or nothing if there are none.
    pub fn quoted_tail(&self) -> String {
        Some(self.tail())
            .filter(|words| !words.is_empty())
            .map_or(String::new(), |words| format!(" (\"{words}\")"))
    }

    /// Returns the last lines of the log, without progress bars, usage text and lines of brackets.
    pub fn tail(&self) -> String {
        let noise = [
            "[",
            "usage:",
            "Try 'nsys",
            "Generat",
            "Collecting data",
            // We keep nsys from its importer, so these lines say nothing about a failure.
            "Importer error status: The importer binary",
            "Unable to retrieve the importer version",
            "No reports were generated",
            "/",
        ];
        let lines: Vec<&str> = (self.0.split(['\n', '\r']).map(str::trim))
            .filter(|line| {
                line.contains(char::is_alphanumeric)
                    && !noise.iter().any(|start| line.starts_with(start))
            })
            .collect();
        clean(&lines[lines.len().saturating_sub(3)..].join(" "), 400)
    }
}
