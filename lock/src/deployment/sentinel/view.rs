//! What one sentinel says, and what several say together.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use crate::base::{Error, ErrorKind};
use crate::config::Address;
use crate::connection::{Node, Request, decode};
use crate::safety::{MAX_TRUST, PrimaryProof, PrimaryStatus};
use crate::sys::BootInstant;

/// The most sentinels that a client counts from memory, so that three are always a majority of
/// them. Sentinels that were replaced count until a reset, and can outnumber the living, so without
/// this limit no client would believe the reset. Only where there are seven or more can the others
/// fail over without any of the three.
const MOST_REMEMBERED: usize = 5;
/// A sentinel hears from its primary once a second, so a shorter proof would be mostly used up when
/// it is given. Where a failover can come sooner than this, the pause after it covers the rest.
const MIN_TRUST: Duration = Duration::from_secs(4);

/// A replica that has not answered a sentinel for longer than this is not being promoted by it.
const SILENT: Duration = Duration::from_secs(2);

/// What a sentinel says of one server.
type Fields = HashMap<String, String>;

/// One sentinel's view of one primary.
#[derive(Clone)]
pub(super) struct SentinelView {
    /// The sentinel's own id, which is the same at each of its addresses.
    id: String,
    pub(super) primary: Address,
    /// Rises with each failover. 0 if there has never been one.
    pub(super) epoch: u64,
    /// It has taken this server for the primary since then at least.
    pub(super) named_since: BootInstant,
    /// Whether it lists the old primary among the replicas. The leader of a failover does so only at its end.
    pub(super) has_switched: bool,
    /// When it last heard from the primary, at the earliest.
    heard: BootInstant,
    /// Whether it has been elected, or told, to replace this primary.
    is_failing_over: bool,
    /// The same, or whether it has asked to be elected.
    wants_failover: bool,
    /// How many sentinels must miss the primary for it to do so.
    quorum: usize,
    /// The replica that it has chosen.
    chosen: Option<Address>,
    down_after: Duration,
    /// How many replicas it knows, and the addresses of those that it cannot reach.
    replicas: u32,
    unreachable: Vec<Address>,
    pub(super) peers: Vec<Address>,
}

impl SentinelView {
    pub(super) fn ask(sentinel: &Node, name: &str, deadline: BootInstant) -> Result<Self, Error> {
        let [primary, details, replicas, peers] =
            ["get-master-addr-by-name", "master", "replicas", "sentinels"]
                .map(|question| Request::plain(&["SENTINEL", question, name]));
        let requests = [primary, details, replicas, peers, Request::plain(&["SENTINEL", "myid"])];
        let asked = BootInstant::now();
        let replies = sentinel.send_aside(&requests, deadline).into_iter();
        let replies: Vec<_> = replies.map(|reply| Ok(reply?.value)).collect();
        let [primary, details, replicas, peers, id]: [Result<_, Error>; 5] =
            replies.try_into().expect("one outcome for each request");

        let address = sentinel.address();
        let primary = primary.map_err(|error| match error.kind() {
            ErrorKind::Config => Error::config(format!(
                "{error}; if {address} is a sentinel, its login is sentinel_user and sentinel_password"
            )),
            _ => error,
        })?;
        let (host, port) = decode::<Option<(String, u16)>>(primary)?.ok_or_else(|| {
            Error::config(format!("the sentinel at {address} watches no primary named {name:?}"))
        })?;
        let (replicas, peers): (Vec<Fields>, Vec<Fields>) = (decode(replicas?)?, decode(peers?)?);
        let id = match id {
            // Sentinel 6.0 lacks `myid`. Its `run_id` tells it from others too, until it restarts.
            Err(error) if error.kind() == ErrorKind::Config => {
                sentinel.server_info().run_id.ok_or(error)?
            }
            id => decode(id?)?,
        };
        Ok(Self::new(
            id,
            Address::Tcp(host, port),
            &decode(details?)?,
            &replicas,
            &peers,
            asked..BootInstant::now(),
        ))
    }

    /// The sentinel gives ages, at some instant within `answered`. Each is read on its safe side.
    fn new(
        id: String,
        primary: Address,
        details: &Fields,
        replicas: &[Fields],
        peers: &[Fields],
        answered: Range<BootInstant>,
    ) -> Self {
        let millis = |fields: &Fields, name| {
            fields.get(name).and_then(|text| text.parse().ok()).map(Duration::from_millis)
        };
        // From a promotion until the end of its failover, the sentinel that leads it names the new
        // primary, but still lists that among the replicas, and describes the old one as the primary.
        let is_named = |fields: &&Fields| address(fields).as_ref() == Some(&primary);
        let unknown = Fields::new();
        let described = if is_named(&details) {
            details
        } else {
            replicas.iter().find(is_named).unwrap_or(&unknown)
        };
        let state = details.get("failover-state");
        // Where servers are known both by name and by IP address, one can be listed twice.
        let run_id =
            |fields: &Fields| fields.get("runid").filter(|run_id| !run_id.is_empty()).cloned();
        let mut seen: HashSet<String> = run_id(details).into_iter().collect();
        let distinct: Vec<_> = replicas
            .iter()
            .filter(|replica| run_id(replica).is_none_or(|run_id| seen.insert(run_id)))
            .collect();
        let has_flag = |replica: &Fields, flag| {
            replica.get("flags").is_some_and(|flags| flags.split(',').any(|set| set == flag))
        };
        // A sentinel can choose a replica that has just frozen, and then waits for it for minutes.
        let chosen = replicas.iter().find(|replica| has_flag(replica, "promoted"));
        let is_stuck =
            chosen.and_then(|it| millis(it, "last-ok-ping-reply")).is_some_and(|age| age > SILENT);
        // It does not list a replica that has `replica-announced no`, but may promote it.
        let counted = details.get("num-slaves").and_then(|count| count.parse::<usize>().ok());
        let unlisted = counted.unwrap_or(0).saturating_sub(replicas.len());
        let role_since = answered.end - millis(details, "role-reported-time").unwrap_or_default();
        Self {
            id,
            epoch: details.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            // The leader has no date for its promotion. The role's is older, if it has chosen a deposed primary.
            named_since: if is_named(&details) { role_since } else { answered.end },
            has_switched: is_named(&details),
            heard: answered.start
                - millis(described, "last-ok-ping-reply").unwrap_or(Duration::MAX),
            // Any sentinel that has lost its primary can be waiting for votes that never come.
            is_failing_over: is_named(&details)
                && !is_stuck
                && state.is_some_and(|state| state != "wait_start"),
            wants_failover: is_named(&details) && state.is_some(),
            quorum: details.get("quorum").and_then(|quorum| quorum.parse().ok()).unwrap_or(1),
            chosen: chosen.and_then(address),
            down_after: millis(details, "down-after-milliseconds").unwrap_or(MAX_TRUST),
            replicas: (distinct.len() + unlisted) as u32,
            unreachable: distinct
                .into_iter()
                .filter(|replica| has_flag(replica, "disconnected"))
                .filter_map(address)
                .collect(),
            peers: peers.iter().filter_map(address).collect(),
            primary,
        }
    }

    /// How many sentinels it knows, itself included.
    pub(super) fn sentinels(&self) -> usize {
        self.peers.len() + 1
    }

    /// How many replicas could be promoted, if the primary has those at `attached`. A sentinel learns
    /// of a new replica only after some seconds, and that one must not stand in for one that is down.
    pub(super) fn known_replicas(&self, attached: &[Address]) -> u32 {
        let away = self.unreachable.iter().filter(|address| !attached.contains(address));
        self.replicas.max((attached.len() + away.count()) as u32)
    }

    /// How long a primary proof lasts, and so how long grants pause after a promotion.
    fn trust(&self) -> Duration {
        self.down_after.clamp(MIN_TRUST, MAX_TRUST)
    }
}

fn address(fields: &Fields) -> Option<Address> {
    Some(Address::Tcp(fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?))
}

/// How many sentinels there are. One that has been reset, or has restarted with a new file, knows of no
/// other, and must not pass for a majority.
#[derive(Clone, Copy)]
pub(super) enum SentinelCount {
    /// The number of addresses in the URL, until the sentinels have said.
    InUrl(usize),
    Seen(usize),
}

impl SentinelCount {
    pub(super) fn get(self) -> usize {
        match self {
            Self::InUrl(count) | Self::Seen(count) => count,
        }
    }
}

/// The views of the sentinels that answered one round of questions, each sentinel's once.
pub(super) struct Views {
    views: Vec<SentinelView>,
    /// How many sentinels there are at least, whatever these remember.
    least_sentinels: usize,
}

impl Views {
    /// `None` if there is none. `expected` sentinels were known before, or else they are those at the
    /// URL's addresses, of which several may lead to one.
    pub(super) fn new(mut views: Vec<SentinelView>, expected: SentinelCount) -> Option<Self> {
        let (mut ids, answers) = (HashSet::new(), views.len());
        views.retain(|view| ids.insert(view.id.clone()));
        let least_sentinels = match expected {
            SentinelCount::InUrl(addresses) => addresses.saturating_sub(answers - views.len()),
            SentinelCount::Seen(sentinels) => sentinels.min(MOST_REMEMBERED),
        };
        (!views.is_empty()).then_some(Self { views, least_sentinels })
    }

    /// The view with the latest configuration.
    pub(super) fn newest(&self) -> &SentinelView {
        self.views.iter().rev().max_by_key(|view| view.epoch).expect("there is at least one")
    }

    /// How many sentinels these know of.
    pub(super) fn sentinels(&self) -> usize {
        self.views.iter().map(SentinelView::sentinels).fold(self.views.len(), usize::max)
    }

    /// The most replicas that any of them knows, if the primary has those at `attached`.
    pub(super) fn known_replicas(&self, attached: &[Address]) -> u32 {
        self.agreeing().map(|view| view.known_replicas(attached)).max().unwrap_or(0)
    }

    /// Their word on the primary that the newest view names. A sentinel waits for minutes for a
    /// replica that has missed its promotion, as one does that is loading. So a failover does not
    /// count if the chosen one `is_still_replica`.
    pub(super) fn status(
        &self,
        mut is_still_replica: impl FnMut(&Address) -> bool,
    ) -> PrimaryStatus {
        let mut failing_over = self.agreeing().filter(|view| view.is_failing_over);
        if failing_over.any(|view| !view.chosen.as_ref().is_some_and(&mut is_still_replica)) {
            return PrimaryStatus::Deposed;
        }
        let mut heard: Vec<_> = self.agreeing().map(|view| view.heard).collect();
        heard.sort_unstable_by(|a, b| b.cmp(a));
        let length = self.views.iter().map(SentinelView::trust).min().unwrap_or(MIN_TRUST);
        let Some(&evidence) = heard.get(self.majority() - 1) else {
            return PrimaryStatus::Unknown;
        };
        // A sentinel votes for any other that asks, so `quorum` that miss the primary are enough for a failover.
        let quorum = self.views.iter().map(|view| view.quorum).min().unwrap_or(1);
        let needed = (self.total() + 1).saturating_sub(quorum).max(self.majority());
        let is_calm = !self.agreeing().any(|view| view.wants_failover);
        let full_evidence = heard.get(needed - 1).copied().filter(|_| is_calm);
        PrimaryStatus::Proven(PrimaryProof::new(evidence, length).with_full_evidence(full_evidence))
    }

    /// When every proof for an earlier primary has ended. `None` if no majority is known to name this one.
    ///
    /// Any two majorities share a sentinel. A proof that it had a part in is from before it named this
    /// primary, and no longer than its own settings allow. Those can differ from the others'.
    pub(super) fn end_of_earlier_proofs(&self) -> Option<BootInstant> {
        let mut ends: Vec<_> =
            self.agreeing().map(|view| view.named_since + view.trust()).collect();
        ends.sort_unstable();
        ends.get(self.majority() - 1).copied()
    }

    /// The newest view, if it replaces `current`. Epochs only rise, unless the sentinels are set up anew. So an
    /// older one takes a majority.
    pub(super) fn later_than(&self, current: &SentinelView) -> Option<&SentinelView> {
        let (newest, has_majority) = (self.newest(), self.agreeing().count() >= self.majority());
        // A later epoch with the same primary is a failover away from it and back.
        (newest.epoch > current.epoch || (has_majority && newest.primary != current.primary))
            .then_some(newest)
    }

    /// Since when all of them have named that primary. `None` if one of them names another.
    pub(super) fn unanimous_since(&self) -> Option<BootInstant> {
        let is_unanimous = self.agreeing().count() == self.views.len();
        self.views.iter().map(|view| view.named_since).max().filter(|_| is_unanimous)
    }

    fn agreeing(&self) -> impl Iterator<Item = &SentinelView> {
        let primary = &self.newest().primary;
        self.views.iter().filter(move |view| view.primary == *primary)
    }

    fn majority(&self) -> usize {
        self.total() / 2 + 1
    }

    fn total(&self) -> usize {
        self.sentinels().max(self.least_sentinels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn now() -> BootInstant {
        BootInstant::BOOT
    }

    fn ago(millis: u64) -> BootInstant {
        now() - Duration::from_millis(millis)
    }

    fn fields(text: &str) -> Fields {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// One of three sentinels, which names the host `primary`. Every port is 1.
    fn view(id: &str, primary: &str, details: &str, replicas: &[&str]) -> SentinelView {
        let with_port = |text: &str| fields(&format!("port=1 {text}"));
        let replicas: Vec<_> = replicas.iter().map(|replica| with_port(replica)).collect();
        let (details, peers) =
            (with_port(&format!("ip={primary} {details}")), ["ip=s", "ip=t"].map(with_port));
        SentinelView::new(
            id.to_owned(),
            Address::Tcp(primary.to_owned(), 1),
            &details,
            &replicas,
            &peers,
            now()..now(),
        )
    }

    fn heard(views: Vec<SentinelView>) -> Views {
        Views::new(views, SentinelCount::InUrl(1)).unwrap()
    }

    fn evidence(views: &[SentinelView]) -> Option<BootInstant> {
        match heard(views.to_vec()).status(|_| false) {
            PrimaryStatus::Proven(proof) => Some(proof.evidence),
            PrimaryStatus::Deposed | PrimaryStatus::Unknown => None,
        }
    }

    #[test]
    fn a_proof_counts_from_when_a_majority_had_heard_from_the_primary() {
        let [a, b, c] = [("a", 100), ("b", 700), ("c", 20_000)]
            .map(|(id, millis)| view(id, "p", &format!("last-ok-ping-reply={millis}"), &[]));
        assert_eq!(evidence(&[a.clone(), b, c.clone()]), Some(ago(700)));
        assert_eq!(evidence(&[a.clone(), c]), Some(ago(20_000)));
        assert_eq!(evidence(&[a.clone(), a]), None, "one sentinel at two addresses");
    }

    #[test]
    fn a_full_proof_leaves_fewer_sentinels_than_their_quorum_and_none_that_wants_a_failover() {
        let full_evidence = |details: &str| {
            let views = [("a", 100), ("b", 700), ("c", 20_000)].map(|(id, millis)| {
                view(id, "p", &format!("last-ok-ping-reply={millis} {details}"), &[])
            });
            let PrimaryStatus::Proven(proof) = heard(views.into()).status(|_| false) else {
                panic!("a majority has heard from it");
            };
            proof.full_evidence
        };
        assert_eq!(
            ["quorum=1", "quorum=2", "quorum=3"].map(full_evidence),
            [20_000, 700, 700].map(ago)
        );
        assert_eq!(full_evidence("quorum=2 failover-state=wait_start"), BootInstant::BOOT);
    }

    #[test]
    fn a_sentinel_that_knows_no_other_is_a_majority_only_if_no_other_was_expected() {
        let alone =
            SentinelView { peers: Vec::new(), ..view("a", "p", "last-ok-ping-reply=0", &[]) };
        let is_majority = |answers, expected| {
            let views = Views::new(vec![alone.clone(); answers], expected).unwrap();
            matches!(views.status(|_| false), PrimaryStatus::Proven(_))
        };
        assert!(is_majority(1, SentinelCount::InUrl(1)) && is_majority(2, SentinelCount::InUrl(2)));
        assert!(
            !is_majority(1, SentinelCount::InUrl(3)) && !is_majority(1, SentinelCount::Seen(3))
        );
    }

    #[test]
    fn three_sentinels_that_were_reset_are_a_majority_however_many_were_known() {
        let views = ["a", "b", "c"].map(|id| view(id, "p", "last-ok-ping-reply=0", &[]));
        let is_majority = |count: usize| {
            let views = Views::new(views[..count].to_vec(), SentinelCount::Seen(9)).unwrap();
            matches!(views.status(|_| false), PrimaryStatus::Proven(_))
        };
        assert!(is_majority(3) && !is_majority(2));
    }

    #[test]
    fn one_sentinel_that_fails_over_stops_a_proof_but_not_one_that_only_wants_to() {
        let views = |state: &str| {
            [("a", ""), ("b", ""), ("c", state)]
                .map(|(id, state)| view(id, "p", &format!("last-ok-ping-reply=0 {state}"), &[]))
        };
        assert_eq!(evidence(&views("failover-state=wait_promotion")), None);
        assert_eq!(evidence(&views("failover-state=wait_start")), Some(now()));
    }

    #[test]
    fn a_failover_that_is_stuck_on_a_silent_replica_stops_no_proof() {
        let is_failing_over = |silence: u32| {
            let chosen = format!("ip=r flags=slave,promoted last-ok-ping-reply={silence}");
            view("a", "p", "failover-state=wait_promotion", &[&chosen]).is_failing_over
        };
        assert_eq!((is_failing_over(900), is_failing_over(2500)), (true, false));
    }

    #[test]
    fn a_replica_that_is_not_listed_counts_and_its_promotion_has_only_just_happened() {
        let view = view("a", "hidden", "ip=old num-slaves=2 role-reported-time=900000", &["ip=r"]);
        assert_eq!((view.known_replicas(&[]), view.named_since), (2, now()));
    }

    #[test]
    fn the_leader_of_a_failover_speaks_for_the_new_primary_by_its_entry_among_the_replicas() {
        let old = "ip=old config-epoch=1 failover-state=reconf_slaves role-reported-time=900000";
        let leader =
            view("a", "new", old, &["ip=new role-reported-time=800 last-ok-ping-reply=50", "ip=r"]);
        assert_eq!((leader.named_since, leader.heard, leader.replicas), (now(), ago(50), 2));

        let behind = view("b", "old", "role-reported-time=900000 last-ok-ping-reply=0", &[]);
        let views = heard(vec![behind.clone(), leader.clone()]);
        assert_eq!((views.end_of_earlier_proofs(), views.unanimous_since()), (None, None));
        assert!(!leader.has_switched && behind.has_switched);
        let follower =
            view("c", "new", "config-epoch=1 role-reported-time=300 last-ok-ping-reply=0", &[]);
        let end = heard(vec![behind, leader, follower]).end_of_earlier_proofs();
        assert_eq!(end, Some(now() + MAX_TRUST));
    }

    #[test]
    fn a_deposed_primary_that_is_chosen_again_is_named_since_then_and_not_since_it_got_its_role() {
        let leader =
            view("a", "back", "ip=old config-epoch=2", &["ip=back role-reported-time=7000"]);
        let follower = |id, down_after: u32| {
            let details = "config-epoch=2 role-reported-time=100 down-after-milliseconds";
            view(id, "back", &format!("{details}={down_after}"), &[])
        };
        let views = heard(vec![leader, follower("b", 30_000), follower("c", 4000)]);
        assert_eq!(views.end_of_earlier_proofs(), Some(ago(100) + MAX_TRUST));
    }

    #[test]
    fn a_sentinel_that_has_slept_through_a_failover_and_back_does_not_hide_the_second() {
        let asleep = view("c", "back", "role-reported-time=900000", &[]);
        let awake = view("a", "back", "config-epoch=2 role-reported-time=100", &[]);
        let views = heard(vec![asleep.clone(), awake.clone()]);
        assert_eq!(views.later_than(&asleep).map(|view| view.epoch), Some(2));
        assert!(views.later_than(&awake).is_none());
    }

    #[test]
    fn a_sentinel_that_never_stopped_naming_the_primary_does_not_date_the_leaders_promotion() {
        let leader =
            view("a", "back", "ip=old config-epoch=2", &["ip=back role-reported-time=500"]);
        let woken = view("c", "back", "config-epoch=2 role-reported-time=900000", &[]);
        assert_eq!(heard(vec![leader, woken]).end_of_earlier_proofs(), Some(now() + MAX_TRUST));
    }

    #[test]
    fn the_pause_after_a_promotion_is_the_longest_that_a_sentinel_of_the_majority_needs() {
        let end = |down_after: [u32; 3]| {
            let views = ["a", "b", "c"].into_iter().zip(down_after).map(|(id, millis)| {
                let details = format!("role-reported-time=0 down-after-milliseconds={millis}");
                view(id, "new", &details, &[])
            });
            heard(views.collect()).end_of_earlier_proofs().unwrap() - ago(0)
        };
        assert_eq!(end([30_000, 30_000, 4000]), MAX_TRUST);
        assert_eq!(end([30_000, 4000, 4000]), MIN_TRUST);
    }

    #[test]
    fn a_server_that_is_listed_twice_counts_once() {
        let listed =
            ["ip=name runid=r", "ip=number runid=r", "ip=alias runid=p", "ip=unseen runid="];
        assert_eq!(view("a", "p", "runid=p", &listed).known_replicas(&[]), 2);
    }

    #[test]
    fn a_new_replica_does_not_stand_in_for_one_that_is_down() {
        let view = view("a", "p", "", &["ip=down flags=slave,disconnected"]);
        assert_eq!(view.known_replicas(&[Address::Tcp("new".into(), 1)]), 2);
        assert_eq!(view.known_replicas(&[Address::Tcp("down".into(), 1)]), 1);
    }
}
