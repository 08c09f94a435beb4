//! x

pub mod prepare;
pub mod task;

mod sys;
