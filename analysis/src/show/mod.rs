//! Writes a summary in each of its output formats.
//!
//! Names in a report are chosen by the profiled program. Each format escapes them, so that they
//! cannot steer a terminal, a spreadsheet or a browser.

pub mod csv;
pub mod html;
pub mod json;
mod metrics;
mod page_data;
pub mod screen;
mod sentences;
