//! One thread's record of its sections.

use hdrhistogram::Histogram;

use crate::job::{Nanos, Schedule, Tally};

/// When a section's body began and ended.
#[derive(Clone, Copy)]
pub struct Span {
    pub entered: Nanos,
    pub left: Nanos,
}

pub struct Meter {
    schedule: Schedule,
    tally: Tally,
    waits: Histogram<u64>,
    releases: Histogram<u64>,
}

/// Times, to within 1%.
pub fn histogram() -> Histogram<u64> {
    Histogram::new(2).expect("two digits are allowed")
}

impl Meter {
    pub fn new(schedule: Schedule) -> Self {
        Self { schedule, tally: Tally::default(), waits: histogram(), releases: histogram() }
    }

    pub fn count(&mut self, moment: Nanos, sections: u64) {
        if (self.schedule.start..self.schedule.end).contains(&moment) {
            self.tally.sections += sections;
        } else if (self.schedule.audit..self.schedule.stop).contains(&moment) {
            self.tally.audited += sections;
        }
    }

    /// A wait counts for the part of it that lies within the round, so a thread that is starved
    /// to the end is not overlooked.
    pub fn record(&mut self, asked: Nanos, span: Span, released: Nanos) {
        let Schedule { start, end, .. } = self.schedule;
        self.count(span.entered, 1);
        if let Some(wait) = span.entered.min(end).checked_sub(asked.max(start)) {
            self.waits += wait;
        }
        if start <= span.left && released < end {
            self.releases += released - span.left;
        }
    }

    pub fn total(meters: impl IntoIterator<Item = Self>) -> Tally {
        let mut all = meters.into_iter().reduce(Self::merge).expect("no threads");
        let pairs = |times: &Histogram<u64>| {
            let bins = times.iter_recorded();
            bins.map(|bin| (bin.value_iterated_to(), bin.count_at_value())).collect()
        };
        (all.tally.waits, all.tally.releases) = (pairs(&all.waits), pairs(&all.releases));
        all.tally
    }

    fn merge(mut self, other: Self) -> Self {
        self.tally.sections += other.tally.sections;
        self.tally.audited += other.tally.audited;
        self.waits += other.waits;
        self.releases += other.releases;
        self
    }
}

#[test]
fn only_the_round_counts_and_an_open_wait_is_part_of_it() {
    let mut meter = Meter::new(Schedule { start: 100, end: 200, audit: 210, stop: 300 });
    for (asked, entered) in [(10, 20), (90, 105), (130, 250), (260, 400)] {
        let left = entered + 1;
        meter.record(asked, Span { entered, left }, left + 2);
    }
    let tally = Meter::total([meter]);
    assert_eq!((tally.sections, tally.audited), (1, 1));
    assert_eq!(tally.waits, [(5, 1), (70, 1)]);
    assert_eq!(tally.releases, [(2, 1)]);
}
