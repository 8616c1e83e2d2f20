//! Which primary owns which hash slot.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::config::Address;
use crate::connection::Node;

/// How soon a map is refreshed when nothing fails. The refresh shows replicas that were added.
pub(super) const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// The same while a server is out. It could be back as a replica, and be promoted, at any moment.
pub(super) const REFRESH_INTERVAL_DEGRADED: Duration = Duration::from_millis(250);

/// The primaries as one refresh found them. There is at least one.
pub(super) struct SlotMap {
    pub(super) primaries: Vec<Arc<Node>>,
    /// Sorted slot ranges, each with its index in `primaries`. Empty outside a cluster.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
    /// For each primary, what a redirection may call it. An empty host stands for any.
    names: Vec<Vec<Address>>,
    pub(super) refresh_interval: Duration,
}

impl SlotMap {
    pub(super) fn single(primary: Arc<Node>, refresh_interval: Duration) -> Self {
        Self { primaries: vec![primary], ranges: Vec::new(), names: Vec::new(), refresh_interval }
    }

    /// From each primary with its names and its slots. `None` if none of them has a slot.
    pub(super) fn cluster<'a>(
        shards: impl Iterator<Item = (Arc<Node>, Vec<Address>, &'a [RangeInclusive<u16>])>,
        refresh_interval: Duration,
    ) -> Option<Self> {
        let (mut primaries, mut ranges, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (primary, own_names, slots)) in shards.enumerate() {
            primaries.push(primary);
            names.push(own_names);
            ranges.extend(slots.iter().map(|range| (range.clone(), index)));
        }
        ranges.sort_unstable_by_key(|(range, _)| *range.start());
        (!ranges.is_empty()).then_some(Self { primaries, ranges, names, refresh_interval })
    }

    /// Has the map refreshed within `interval`.
    pub(super) fn refresh_within(&mut self, interval: Duration) {
        self.refresh_interval = self.refresh_interval.min(interval);
    }

    /// The primary that a redirection to `address` means, unless it could mean several.
    pub(super) fn primary_at(&self, address: &Address) -> Option<Arc<Node>> {
        let called = |name: &Address| {
            let known = self.primaries.iter().zip(&self.names);
            let mut called = known.filter(|(_, names)| names.contains(name));
            called.next().filter(|_| called.next().is_none()).map(|(node, _)| Arc::clone(node))
        };
        called(address).or_else(|| called(&address.with_host("")))
    }

    /// A slot that nobody owns goes to some other primary, which answers with an error.
    pub(super) fn owner(&self, slot: u16) -> &Arc<Node> {
        let position = self.ranges.partition_point(|(range, _)| *range.end() < slot);
        &self.primaries[self.ranges.get(position).map_or(0, |(_, owner)| *owner)]
    }
}
