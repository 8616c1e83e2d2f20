//! What the library tells the program of its work: log events, spans, metrics and counters.

mod log;
mod observer;
mod report;
mod stats;

pub(crate) use self::log::{Event, Log};
pub(crate) use self::report::{Report, ReportOutcome};
pub use self::stats::Stats;
pub(crate) use self::stats::{Counters, Stat};
