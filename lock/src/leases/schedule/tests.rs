use super::*;
use crate::sys::sync::model;

const OWNER: Owner = Owner::Quorum;

fn at(millis: u64) -> BootInstant {
    BootInstant::BOOT + Duration::from_millis(millis)
}

fn add(schedule: &Schedule<char>, lease: char, due: u64, ttl: u64) -> TimerId {
    let renewal = Renewal { lease, length: Duration::from_millis(ttl), confirmed: Some(at(0)) };
    schedule.add_renewal(OWNER, at(due), renewal)
}

/// The batch that is due at `now`, with its leases as a word.
fn run(schedule: &Schedule<char>, now: u64) -> (Batch, String) {
    let Next::Run { batch, leases, .. } = schedule.next(at(now)) else { panic!("nothing is due") };
    (batch, String::from_iter(leases))
}

fn parks_until(schedule: &Schedule<char>, now: u64) -> BootInstant {
    let Next::Park(until) = schedule.next(at(now)) else { panic!("it does not park") };
    until
}

#[test]
fn jobs_run_when_they_are_due_unless_their_timer_was_dropped() {
    model(0, || {
        let schedule = Arc::new(Schedule::new());
        add(&schedule, 'c', 300, 10_000);
        add(&schedule, 'a', 100, 10_000);
        drop(Timer::new(Arc::clone(&schedule), add(&schedule, 'b', 200, 10_000)));
        assert_eq!(parks_until(&schedule, 0), at(100));
        assert_eq!(run(&schedule, 300).1, "ac");
    });
}

#[test]
fn a_batch_that_hangs_delays_the_next_by_an_eighth_of_the_shortest_ttl_at_most() {
    model(0, || {
        let schedule = Schedule::new();
        add(&schedule, 'x', 0, 10_000);
        let _hung = run(&schedule, 0);
        add(&schedule, 'a', 10, 10_000);
        assert_eq!(parks_until(&schedule, 10), at(250));
        add(&schedule, 'b', 10, 160);
        assert_eq!(parks_until(&schedule, 10), at(20));
        assert_eq!(run(&schedule, 20).1, "ab");
    });
}

#[test]
fn a_change_of_the_server_puts_earlier_leases_in_doubt_once() {
    model(0, || {
        let schedule = Schedule::new();
        add(&schedule, 'a', 3000, 10_000);
        assert!(schedule.leases_in_doubt(OWNER, at(0)).is_empty());
        assert_eq!(schedule.leases_in_doubt(OWNER, at(1)), ['a']);
        assert!(schedule.leases_in_doubt(OWNER, at(1)).is_empty());
        // Its grant was sent before the change, and has only now arrived.
        add(&schedule, 'b', 3000, 10_000);
        assert_eq!(schedule.leases_in_doubt(OWNER, at(1)), ['a', 'b']);
    });
}

#[test]
fn it_is_behind_only_while_more_than_a_batch_is_late() {
    model(0, || {
        for (now, is_late) in [(1000, false), (1001, true)] {
            let schedule = Schedule::new();
            for _ in 0..=MAX_RENEWALS * 2 {
                add(&schedule, 'a', 0, 10_000);
            }
            schedule.finish(run(&schedule, now).0);
            assert_eq!(schedule.is_behind(), is_late);
            schedule.finish(run(&schedule, now).0);
            assert!(!schedule.is_behind());
        }
    });
}

#[test]
fn an_idle_thread_stops_waking() {
    model(0, || {
        let schedule = Schedule::new();
        add(&schedule, 'a', 0, 10_000);
        schedule.finish(run(&schedule, 0).0);
        assert_eq!(parks_until(&schedule, 0), at(1000));
        assert_eq!(parks_until(&schedule, 10_001), BootInstant::NEVER);
    });
}

#[test]
fn the_thread_outlives_the_client_only_while_it_has_work() {
    model(0, || {
        let schedule = Schedule::new();
        add(&schedule, 'a', 100, 10_000);
        schedule.client_dropped();
        let (batch, _) = run(&schedule, 100);
        assert_eq!(parks_until(&schedule, 100), at(1100));
        schedule.finish(batch);
        assert!(matches!(schedule.next(at(101)), Next::Exit));
    });
}
