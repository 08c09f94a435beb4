//! The options that conversion and all analyses have in common.

use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::time::Duration;

/// Says which nsys works on the captures, on how many at once, and for how long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// How many captures are worked on at once. The default is one for each CPU, up to eight.
    pub jobs: Option<NonZeroUsize>,
    /// The name or path of the nsys to use. By default, each install is tried until one works.
    pub nsys_use: Option<String>,
    /// An export or a conversion counts as hung once it has written nothing for this long.
    pub timeout: Duration,
}
