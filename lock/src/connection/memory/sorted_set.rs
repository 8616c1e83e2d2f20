//! Redis's sorted set. The scripts' scores are times and positions, so they are integers here.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeBounds;

/// A score and a member, which is the order of a set.
pub(super) type Entry = (i64, Vec<u8>);

/// Members in the order of their scores.
#[derive(Clone, Default)]
pub(super) struct SortedSet {
    scores: HashMap<Vec<u8>, i64>,
    entries: BTreeSet<Entry>,
}

impl SortedSet {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<i64> {
        self.scores.get(member).copied()
    }

    pub(super) fn rank(&self, member: &[u8]) -> Option<usize> {
        self.entries.iter().position(|(_, other)| other == member)
    }

    /// Returns whether the member is new.
    pub(super) fn insert(&mut self, score: i64, member: &[u8]) -> bool {
        let is_new = !self.remove(member);
        self.scores.insert(member.to_vec(), score);
        self.entries.insert((score, member.to_vec()));
        is_new
    }

    /// Returns whether it was a member.
    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let removed = self.scores.remove_entry(member);
        removed.is_some_and(|(member, score)| self.entries.remove(&(score, member)))
    }

    /// The ranks from `first` to `last`, both included. A negative one counts from the end.
    pub(super) fn by_rank(&self, first: i64, last: i64) -> impl Iterator<Item = &Entry> {
        let from_start = |rank: i64| if rank < 0 { rank + self.len() as i64 } else { rank };
        let (start, end) = (from_start(first).max(0), from_start(last).saturating_add(1).max(0));
        self.entries.iter().take(end as usize).skip(start as usize)
    }

    pub(super) fn by_score(&self, scores: impl RangeBounds<i64>) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |(score, _)| scores.contains(score))
    }
}
