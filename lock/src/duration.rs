//! Durations as people type them. The macro crate compiles this same file, through a link.

use std::time::Duration;

/// Reads seconds (`10`, `0.5`) or a time with units (`250ms`, `1m 30s`), in any letter case.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    // Lower case also keeps `5M` from meaning five months.
    let typed = text.trim().to_lowercase();
    match typed.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&typed).ok(),
    }
    .ok_or_else(|| {
        format!("{text:?} is not a duration; write seconds (10, 0.5) or use units (250ms, 1m 30s)")
    })
}
