//! Made-up histories, each one step either side of a promise. Times are in milliseconds.

use std::time::Duration;

use super::Breach::{self, *};
use crate::history::{Effect, End, Fault, History, Hold, Mode, Outcome};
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
    Fault { what: FaultKind::Restart, span: at(from)..at(to), effect, failover: false }
}

fn deletion(time: u64, key: &str) -> Fault {
    fault(time, time + 1, Effect::Deleted(key.into()))
}

fn breaches(history: &History) -> Vec<Breach> {
    super::violations(history).iter().map(|it| it.breach).collect()
}

#[track_caller]
fn expect(holds: &[Hold], faults: &[Fault], expected: &[Breach]) {
    let (holds, faults) = (holds.to_vec(), faults.to_vec());
    assert_eq!(breaches(&History { holds, faults, ..History::default() }), expected);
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
    let permit = |from| Hold { mode: Mode::Permit, ..hold(from, from + 10) };
    expect(&[permit(0), permit(5), permit(11)], &[], &[]);
    expect(&[permit(0), permit(5), permit(9)], &[], &[Overlap]);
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
fn a_deletion_excuses_an_overlap_on_its_key_for_one_ttl() {
    let second = hold(20, 30);
    expect(&[hold(0, 900), second.clone()], &[deletion(10, "key")], &[]);
    expect(&[hold(0, 900), second.clone()], &[deletion(10, "other")], &[Overlap]);
    expect(&[hold(0, 900), second], &[deletion(40, "key")], &[Overlap]);
    expect(&[hold(0, 1100)], &[deletion(10, "key")], &[Outlived]);
    expect(&[hold(2000, 2010), hold(2005, 2006)], &[deletion(10, "key")], &[Overlap]);
}

#[test]
fn a_wipe_excuses_an_overlap_only_if_the_grace_is_below_the_ttl() {
    let holds = [hold(0, 900), hold(600, 700)];
    expect(&holds, &[fault(10, 20, Effect::Wiped { grace: TTL / 2 })], &[]);
    expect(&holds, &[fault(10, 20, Effect::Wiped { grace: TTL })], &[Overlap]);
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
fn lost_updates_and_complaints_count() {
    let history = History {
        counters: vec![("right".into(), 3, 3), ("wrong".into(), 2, 3)],
        complaints: vec!["keys are left".into()],
        ..History::default()
    };
    assert_eq!(breaches(&history), [LostUpdate, Complaint]);
}
