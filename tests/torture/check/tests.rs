//! Made-up histories, each one step either side of a promise. Times are in milliseconds.

use std::time::Duration;

use super::Breach::{self, *};
use crate::history::{
    Effect, End, Fault, GateEvent, GateStep, History, Hold, LastingWrite, Mode, Outcome,
    Overlap as Allowed,
};
use crate::kind::{Kind, TTL};
use crate::nemesis::FaultKind;

fn at(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A hold whose process was killed.
fn hold(from: u64, to: u64) -> Hold {
    Hold {
        asked: at(from),
        granted: at(from),
        seen_held: Some(at(to)),
        ..Hold::new(0, Kind::Mutex, vec!["key".into()], TTL)
    }
}

fn ended(hold: Hold, time: u64, outcome: Outcome) -> Hold {
    let end = Some(End { call: at(time)..at(time + 1), outcome });
    Hold { end, ..hold }
}

fn fault(from: u64, to: u64, effect: Effect) -> Fault {
    Fault {
        what: FaultKind::Restart,
        span: at(from)..at(to),
        effect,
        failover: false,
        replica_out: None,
    }
}

fn deletion(time: u64, key: &str) -> Fault {
    fault(time, time + 1, Effect::Deleted(key.into()))
}

fn breaches(history: &History) -> Vec<Breach> {
    super::judge(history).violations.iter().map(|it| it.breach).collect()
}

/// A hold with a `ttl` of 10 s.
fn long(from: u64, to: u64) -> Hold {
    Hold { ttl: at(10_000), ..hold(from, to) }
}

fn replica_out(from: u64, to: u64) -> Fault {
    Fault { replica_out: Some(at(from)..at(to)), ..fault(from, to, Effect::Harmless) }
}

/// From 3000 to 3100, of a replica that has been behind since 1000.
fn promotion(overlap: Allowed) -> Fault {
    fault(3000, 3100, Effect::RolledBack { behind_since: at(1000), overlap })
}

/// Clients trust a lease for 4 s while a replica is out.
fn history(holds: &[Hold], faults: &[Fault]) -> History {
    History {
        holds: holds.to_vec(),
        faults: faults.to_vec(),
        trust: at(4000),
        ..History::default()
    }
}

#[track_caller]
fn expect(holds: &[Hold], faults: &[Fault], expected: &[Breach]) {
    assert_eq!(breaches(&history(holds, faults)), expected);
    assert_eq!(super::judge(&history(holds, faults)).unavoidable, []);
}

#[track_caller]
fn expect_unavoidable(holds: &[Hold], faults: &[Fault]) {
    assert_eq!(breaches(&history(holds, faults)), []);
    assert_eq!(super::judge(&history(holds, faults)).unavoidable.len(), 1);
}

#[test]
fn exclusive_holds_may_not_overlap() {
    expect(&[hold(0, 10), hold(11, 20)], &[], &[]);
    expect(&[hold(9, 20), hold(0, 10)], &[], &[Overlap]);
    expect(&[hold(0, 50), hold(1, 2), hold(40, 41)], &[], &[Overlap, Overlap]);
    let several = Hold { keys: vec!["other".into(), "key".into()], ..hold(5, 6) };
    expect(&[hold(0, 10), several], &[], &[Overlap]);
}

#[test]
fn readers_share_only_with_readers() {
    let read = |from| Hold { mode: Mode::Read, ..hold(from, 10) };
    expect(&[read(0), read(1), read(2)], &[], &[]);
    expect(&[read(0), hold(5, 6)], &[], &[Overlap]);
    expect(&[hold(0, 6), read(5)], &[], &[Overlap]);
}

#[test]
fn there_are_only_so_many_permits() {
    let permits = |weight, from| Hold { mode: Mode::Permits(weight), ..hold(from, from + 10) };
    expect(&[permits(2, 0), permits(1, 5), permits(2, 11)], &[], &[]);
    expect(&[permits(2, 0), permits(1, 5), permits(1, 9)], &[], &[Overlap]);
    expect(&[permits(2, 0), permits(2, 5)], &[], &[Overlap]);
    expect(&[hold(0, 10), permits(1, 5)], &[], &[Overlap]);
}

#[test]
fn an_upgradable_read_shares_only_with_plain_readers() {
    let shared = |mode, from| Hold { mode, ..hold(from, 10) };
    let upgradable = |from| shared(Mode::Upgradable, from);
    expect(&[shared(Mode::Read, 0), upgradable(1), shared(Mode::Read, 2)], &[], &[]);
    expect(&[upgradable(0), upgradable(1)], &[], &[Overlap]);
    expect(&[upgradable(0), hold(5, 6)], &[], &[Overlap]);
}

#[test]
fn a_job_does_not_run_after_its_success() {
    let success = Hold { kind: Kind::Once, done: Some(at(2)), ..hold(0, 1) };
    expect(&[Hold { done: None, ..success.clone() }, hold(50, 51)], &[], &[]);
    expect(&[success, hold(50, 51)], &[], &[Overlap]);
}

/// The breaches at one gate, whose `steps` are a millisecond apart.
fn at_a_gate(kind: Kind, steps: &[GateStep], faults: &[Fault]) -> Vec<Breach> {
    let event = |(&step, time)| GateEvent { kind, gate: "gate".into(), at: at(time), step };
    let gate_events = steps.iter().zip(3000..).map(event).collect();
    breaches(&History { gate_events, ..history(&[], faults) })
}

#[test]
fn nobody_passes_a_gate_before_enough_names_have_arrived() {
    use GateStep::{Arrived, Passed};
    assert_eq!(at_a_gate(Kind::Latch, &[Arrived(0), Arrived(1), Passed], &[]), []);
    assert_eq!(at_a_gate(Kind::Latch, &[Arrived(0), Passed, Arrived(1)], &[]), [PassedEarly]);
    assert_eq!(at_a_gate(Kind::Latch, &[Arrived(0), Arrived(0), Passed], &[]), [PassedEarly]);
    assert_eq!(at_a_gate(Kind::Once, &[Arrived(0), Passed], &[]), []);
    assert_eq!(at_a_gate(Kind::Once, &[Passed, Arrived(0)], &[]), [PassedEarly]);
}

#[test]
fn a_round_has_one_leader_unless_a_promotion_has_lost_it() {
    use GateStep::{Arrived, Led, Passed};
    assert_eq!(at_a_gate(Kind::Barrier, &[Arrived(0), Arrived(1), Led, Passed], &[]), []);
    let two_leaders = [Arrived(0), Arrived(1), Led, Led];
    assert_eq!(at_a_gate(Kind::Barrier, &two_leaders, &[]), [ExtraLeader]);
    assert_eq!(at_a_gate(Kind::Barrier, &two_leaders, &[promotion(Allowed::WhileTrusted)]), []);
}

#[test]
fn min_hold_and_max_hold_are_kept() {
    let job = Hold { kind: Kind::MinHold, ..hold(0, 1) };
    expect(&[job.clone(), hold(101, 102)], &[], &[]);
    expect(&[job, hold(99, 102)], &[], &[Overlap]);
    expect(&[Hold { kind: Kind::MaxHold, ..hold(0, 1001) }], &[], &[Outlived]);
}

#[test]
fn fences_rise_even_across_a_wipe() {
    let fenced = |from, fence| Hold { fence: Some(fence), ..hold(from, from + 1) };
    let wipe = [fault(5, 6, Effect::Wiped { grace: TTL })];
    expect(&[fenced(0, 7), hold(2, 3), fenced(2000, 8)], &wipe, &[]);
    expect(&[fenced(0, 7), hold(2, 3), fenced(2000, 7)], &wipe, &[FenceDidNotRise]);
}

#[test]
fn a_deletion_allows_an_overlap_on_its_key_for_one_ttl() {
    let second = hold(20, 30);
    expect(&[hold(0, 900), second.clone()], &[deletion(10, "key")], &[]);
    expect(&[hold(0, 900), second.clone()], &[deletion(10, "other")], &[Overlap]);
    expect(&[hold(0, 900), second], &[deletion(40, "key")], &[Overlap]);
    expect(&[hold(0, 1100)], &[deletion(10, "key")], &[Outlived]);
    expect(&[hold(2000, 2010), hold(2005, 2006)], &[deletion(10, "key")], &[Overlap]);
}

#[test]
fn a_wipe_allows_only_a_holder_that_outlasts_the_pause_and_is_cut_off() {
    let wipe = |grace| fault(10, 20, Effect::Wiped { grace: at(grace) });
    let outage = |to, client| fault(20, to, Effect::Outage(Some(client)));
    let holds = [long(0, 5000), hold(2100, 2200)];
    expect_unavoidable(&holds, &[wipe(2000), outage(1500, 0)]);
    expect(&holds, &[wipe(2000)], &[Overlap]);
    expect(&holds, &[wipe(2000), outage(100, 0)], &[Overlap]);
    expect(&holds, &[wipe(2000), outage(1500, 1)], &[Overlap]);
    expect(&holds, &[wipe(10_000), outage(1500, 0)], &[Overlap]);
    expect(&[long(0, 10_100), hold(2100, 2200)], &[wipe(2000), outage(1500, 0)], &[Overlap]);
}

#[test]
fn a_promotion_by_sentinel_or_by_election_allows_no_overlap() {
    expect(&[long(2000, 3300), hold(3200, 3210)], &[promotion(Allowed::Never)], &[Overlap]);
}

#[test]
fn a_forced_failover_allows_an_overlap_while_the_lease_is_trusted() {
    let forced = [promotion(Allowed::WhileTrusted)];
    expect_unavoidable(&[long(2000, 7100), hold(3200, 3210)], &forced);
    expect(&[long(2000, 7101), hold(3200, 3210)], &forced, &[Overlap]);
    expect(&[hold(2000, 4101), hold(3200, 3210)], &forced, &[Overlap]);
    expect(&[long(2000, 3300), hold(2900, 2910)], &forced, &[Overlap]);
}

#[test]
fn a_moved_name_allows_an_overlap_for_one_renewal_that_gets_through() {
    let moved = promotion(Allowed::ForOneRenewal);
    let holds = |until| [long(2000, until), hold(3200, 3210)];
    let alone = [moved.clone()];
    expect_unavoidable(&holds(4600), &alone);
    expect(&holds(4601), &alone, &[Overlap]);
    let cut_off = [moved, fault(3000, 9000, Effect::Outage(Some(0)))];
    expect_unavoidable(&holds(7100), &cut_off);
    expect(&holds(7101), &cut_off, &[Overlap]);
}

#[test]
fn after_a_promotion_the_later_hold_may_be_the_one_on_the_old_primary() {
    let moved = [promotion(Allowed::ForOneRenewal)];
    expect_unavoidable(&[long(3150, 20_000), hold(3200, 3210)], &moved);
    expect(&[long(3150, 20_000), hold(3200, 5000)], &moved, &[Overlap]);
}

#[test]
fn an_unavoidable_overlap_is_told() {
    let forced = [promotion(Allowed::WhileTrusted)];
    let holds = |outcome| [ended(long(2000, 3300), 8000, outcome), hold(3200, 3210)];
    expect_unavoidable(&holds(Outcome::Lost), &forced);
    expect(&holds(Outcome::Kept), &forced, &[Overlap]);
}

#[test]
fn an_unavoidable_overlap_is_fenced() {
    let forced = [promotion(Allowed::WhileTrusted)];
    let fenced = |hold, fence, time| Hold { fence: Some(fence), fenced: Some(at(time)), ..hold };
    let holds =
        |fence, time| [fenced(long(2000, 3300), fence, time), fenced(hold(3200, 3210), 7, 3205)];
    let breaches = |fence, time| breaches(&history(&holds(fence, time), &forced));
    assert_eq!(breaches(6, 2001), []);
    assert_eq!(breaches(8, 2001), [FenceDidNotRise]);
    assert_eq!(breaches(8, 3150), [FenceDidNotRise]);
    assert_eq!(breaches(8, 3199), []);
    assert_eq!(breaches(8, 3250), []);
    assert_eq!(breaches(7, 3250), [FenceDidNotRise]);
}

#[test]
fn a_replica_is_no_cause_for_the_loss_of_a_long_lease() {
    let lost = |time| [ended(long(0, time), time + 10, Outcome::Lost)];
    for time in [11_000, 19_000, 29_000] {
        expect(&lost(time), &[replica_out(10_000, 30_000)], &[NeedlessLoss]);
    }
    let verdict = super::judge(&history(&lost(19_000), &[replica_out(10_000, 30_000)]));
    assert_eq!(verdict.needless_losses(), 1);
}

#[test]
fn a_short_lease_may_run_out_before_its_client_has_a_primary_proof() {
    let lost = |time| [ended(hold(0, time), time + 10, Outcome::Lost)];
    expect(&lost(11_000), &[replica_out(10_000, 30_000)], &[]);
    expect(&lost(12_000), &[replica_out(10_000, 30_000)], &[NeedlessLoss]);
}

#[test]
fn while_a_replica_is_out_a_lease_rides_out_two_thirds_of_what_is_trusted() {
    let lost = [ended(long(0, 19_000), 19_010, Outcome::Lost)];
    let outage = |from| fault(from, 19_000, Effect::Outage(Some(0)));
    expect(&lost, &[outage(16_000), replica_out(10_000, 30_000)], &[]);
    expect(&lost, &[outage(17_000), replica_out(10_000, 30_000)], &[NeedlessLoss]);
    expect(&lost, &[outage(16_000), replica_out(10_000, 14_000)], &[]);
    expect(&lost, &[outage(16_000), replica_out(10_000, 12_500)], &[NeedlessLoss]);
}

#[test]
fn a_replica_that_was_behind_loses_only_what_it_missed() {
    let lost = |from, to| [ended(long(from, to), to + 10, Outcome::Lost)];
    let promotion = [promotion(Allowed::Never)];
    expect(&lost(2000, 4000), &promotion, &[]);
    expect(&lost(500, 4000), &promotion, &[NeedlessLoss]);
    expect(&lost(500, 8000), &promotion, &[]);
    expect(&lost(2000, 2500), &promotion, &[NeedlessLoss]);
}

#[test]
fn a_hold_that_was_taken_away_ends_as_lost() {
    let pause = [fault(10, 1500, Effect::Outage(Some(0)))];
    let paused = |outcome| [ended(hold(0, 10), 1500, outcome), hold(1100, 1101)];
    expect(&paused(Outcome::Lost), &pause, &[]);
    expect(&paused(Outcome::Kept), &pause, &[UnreportedLoss]);

    let robbed = |outcome| [ended(hold(0, 40), 50, outcome)];
    expect(&robbed(Outcome::Lost), &[deletion(20, "key")], &[]);
    expect(&robbed(Outcome::Kept), &[deletion(20, "key")], &[UnreportedLoss]);
    let cut = fault(45, 46, Effect::Outage(None));
    expect(&robbed(Outcome::Kept), &[deletion(20, "key"), cut], &[]);
}

#[test]
fn a_loss_is_final() {
    let lost = Hold { seen_lost: Some(at(5)), ..hold(0, 4) };
    expect(&[Hold { seen_held: Some(at(6)), ..lost.clone() }], &[], &[Outlived]);
    expect(&[ended(lost, 6, Outcome::Kept)], &[], &[UnreportedLoss]);
}

#[test]
fn a_hold_survives_an_outage_below_two_thirds_of_its_ttl() {
    let lost = [ended(Hold { ttl: at(9000), ..hold(0, 19_000) }, 19_010, Outcome::Lost)];
    let outage = |from, to, client| fault(from, to, Effect::Outage(client));
    expect(&lost, &[], &[NeedlessLoss]);
    expect(&lost, &[outage(13_000, 18_500, None)], &[NeedlessLoss]);
    expect(&lost, &[outage(13_000, 19_000, None)], &[]);
    expect(&lost, &[outage(13_000, 19_000, Some(1))], &[NeedlessLoss]);
    expect(&lost, &[outage(1000, 8000, None)], &[NeedlessLoss]);
    let side_by_side = [outage(13_000, 17_000, None), outage(13_500, 17_500, Some(0))];
    expect(&lost, &side_by_side, &[NeedlessLoss]);
}

#[test]
fn a_sleeper_that_was_notified_in_time_does_not_time_out() {
    let sleeper = Hold { timed_out: Some(at(20)), ..hold(0, 1) };
    let notifier = |time| Hold { notified: Some(at(time)), ..hold(5, 6) };
    expect(&[sleeper.clone(), notifier(21)], &[], &[]);
    expect(&[sleeper, notifier(19)], &[], &[LostNotification]);
}

#[test]
fn a_notification_may_miss_a_sleeper_only_while_two_primaries_grant() {
    let moved = [promotion(Allowed::ForOneRenewal)];
    let holds = |time| {
        let sleeper = Hold { timed_out: Some(at(time + 20)), ..hold(time, time + 1) };
        [sleeper, Hold { notified: Some(at(time + 10)), ..hold(time + 5, time + 6) }]
    };
    expect(&holds(3200), &moved, &[]);
    expect(&holds(2000), &moved, &[LostNotification]);
    expect(&holds(5000), &moved, &[LostNotification]);
}

#[test]
fn lost_updates_and_complaints_count() {
    let history = History {
        counters: vec![("right".into(), 3, 3), ("wrong".into(), 2, 3)],
        complaints: vec!["keys are left".into()],
        ..History::default()
    };
    assert_eq!(breaches(&history), [LostUpdate, Complaint]);
}

#[test]
fn a_confirmed_write_is_missed_only_after_lost_data_or_a_second_fault() {
    let write = |from| vec![LastingWrite { name: "job".into(), call: at(from)..at(from + 10) }];
    let judge = |confirmed, missed, fault: Fault| {
        breaches(&History {
            confirmed: write(confirmed),
            missed: write(missed),
            ..history(&[], &[fault])
        })
    };
    let lagging = || promotion(Allowed::Never);
    assert_eq!(judge(0, 5, lagging()), [], "the calls overlap");
    assert_eq!(judge(0, 5000, lagging()), [Forgotten], "the replica had it");
    assert_eq!(judge(2000, 2500, lagging()), [Forgotten], "it is missed before the promotion");
    assert_eq!(judge(2000, 5000, lagging()), []);
    assert_eq!(judge(2000, 5000, Fault { what: FaultKind::Partition, ..lagging() }), [Forgotten]);

    let wipe = || fault(1000, 1100, Effect::Wiped { grace: at(2000) });
    assert_eq!((judge(0, 5000, wipe()), judge(4000, 5000, wipe())), (vec![], vec![Forgotten]));
}
