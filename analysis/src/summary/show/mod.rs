//! The summary's forms. In each, a name from a report is only ever text.

pub mod csv;
pub mod html;
pub mod json;
mod notices;
pub mod screen;
mod units;
