//! Recognises the events that were still open when the capture ended, and gives them true times.
//!
//! nsys 2023.4 ends such an event with the capture. nsys 2026.1 leaves both of its times on the
//! machine's own clock, on which the capture starts at `startTime` and not at 0.

use super::database::{Database, Result, number};
use super::event::Event;
use std::ops::RangeInclusive;

const TABLE: &str = "ANALYSIS_DETAILS";
/// An event that ends this long after the capture has no true end.
const FAR_OUTSIDE_NS: i64 = 60_000_000_000;

pub struct CaptureEnd {
    /// The length of the capture.
    pub time: Option<i64>,
    on_machine_clock: Option<RangeInclusive<i64>>,
}

impl CaptureEnd {
    pub fn read(database: &Database) -> Result<CaptureEnd> {
        let greatest = |column| -> Result<Option<i64>> {
            let column = database.column_or_null(TABLE, column)?;
            database.first(&format!("max({column})"), TABLE, "", |row| number(row, 0))
        };
        let (start, stop) = (greatest("startTime")?, greatest("stopTime")?);
        Ok(CaptureEnd {
            time: greatest("duration")?,
            on_machine_clock: start.zip(stop).map(|(start, stop)| start..=stop),
        })
    }

    /// Marks the event as open if it is, and then makes it end with the capture.
    #[inline]
    pub fn correct<N>(&self, mut event: Event<N>) -> Event<N> {
        let Some(end) = self.time.filter(|end| event.end >= *end) else {
            return event;
        };
        let on_capture_clock = |time: i64| {
            // The clock of an earlier nsys starts with its session, and cannot be told from ours.
            let clock = self
                .on_machine_clock
                .as_ref()
                .filter(|clock| *clock.start() > end.saturating_add(FAR_OUTSIDE_NS))?;
            clock
                .contains(&time)
                .then(|| time.saturating_sub(*clock.start()))
        };
        let start = on_capture_clock(event.start).unwrap_or(event.start);
        let lacks_its_end = event.end == end || event.end > end.saturating_add(FAR_OUTSIDE_NS);
        if start <= end && lacks_its_end {
            (event.start, event.end, event.is_open) = (start, end, true);
        }
        event
    }
}
