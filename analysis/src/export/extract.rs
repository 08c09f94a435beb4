//! The interface between the exporter and the result of an analysis.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What an analysis extracts from one capture. The cache stores it in place of the export.
pub trait Extract: Serialize + DeserializeOwned {
    /// Tells the cache entries of this type from all others. Change it whenever the same report
    /// would give a different value.
    const CACHE_TAG: &'static str;

    /// Records a sentence for the user on why the value may be incomplete or out of date.
    fn add_caveat(&mut self, caveat: String);

    /// Returns true if the value may differ in an export of all tables. Exports usually have only
    /// those that [`crate::read`] uses.
    fn needs_all_tables(&self) -> bool {
        false
    }

    /// Returns true if the value needs the warnings of nsys, and the database did not have them.
    /// Getting them then takes a second export.
    fn lacks_diagnostics(&self) -> bool {
        false
    }

    /// Takes the warnings that [`Extract::lacks_diagnostics`] asked for.
    fn set_diagnostics(&mut self, _diagnostics: Vec<String>) {}
}
