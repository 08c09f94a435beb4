//! Everything that a rank leaves for the user: files in the report directory, its manifest, and
//! lines on stderr.
//!
//! The rest of the runner goes through [`rank::RankOutput`]. The sweeper uses the same code to
//! finish the output of a runner that was killed, which it finds through a
//! [`recovery::RecoveryRecord`]. Nothing here runs nsys.

pub mod directory;
pub mod pins;
pub mod printer;
pub mod progress;
pub mod publish;
pub mod rank;
pub mod raw_captures;
pub mod recovery;
pub mod scratch_place;
