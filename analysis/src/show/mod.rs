//! Writes a summary in each of its output formats, and also comparisons and lists of runs.
//!
//! Names in a report are chosen by the profiled program. Each format escapes them, so that they
//! cannot steer a terminal, a spreadsheet or a browser.

pub mod csv;
pub mod diff;
pub mod html;
pub mod json;
pub mod list;
mod metrics;
mod page_data;
pub mod screen;
mod sentences;
