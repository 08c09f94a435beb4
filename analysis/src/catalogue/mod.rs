//! Finds runs again: all that lie below a directory, or the one that the user means.
//!
//! There is no index to go stale. The manifests are the catalogue, so a run can be moved or copied.

mod choose;
mod scan;

pub use choose::Chooser;
pub use scan::{Detail, Entry, Found, MAX_DEPTH, MAX_DIRECTORIES, below};
