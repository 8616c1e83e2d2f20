//! The local queue's invariants, under every schedule of three threads. A thread that is never woken
//! shows as a deadlock.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use loom::thread;

use super::*;
use crate::local::readers::Readers;
use crate::sys::sync::{AtomicUsize, model};

const TTL: Duration = Duration::from_secs(10);

/// A lease that Redis granted at once.
struct ModelLease {
    permit: Mutex<Option<LeaderPermit<Arc<ModelLease>>>>,
    is_open: Mutex<bool>,
    /// How many more times it may be passed. Zero once it has ended.
    passes: AtomicUsize,
    users: AtomicUsize,
    readers: Readers,
}

impl Passable for Arc<ModelLease> {
    fn can_pass_to(&self, _: Duration) -> bool {
        self.passes.fetch_update(SeqCst, SeqCst, |passes| passes.checked_sub(1)).is_ok()
    }

    fn add_reader(&self) -> bool {
        self.readers.add()
    }

    fn has_readers(&self) -> bool {
        self.readers.any()
    }
}

/// One key, and the leases that were granted for it.
struct Scene {
    queues: LocalQueues<Arc<ModelLease>>,
    id: QueueId,
    passes: usize,
    open_leases: AtomicUsize,
}

/// What a thread does that is not the usual.
#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    None,
    /// It leaves the queue, as on a timeout, without a check.
    GivesUp,
    /// Its lease is lost just after it has offered it.
    LosesOffer,
    /// As the leader it finds Redis down, and gives up.
    MeetsOutage,
}

impl Scene {
    /// Takes the lock and lets it go, as `acquire` and `holds` do.
    fn section(&self, quirk: Quirk) {
        let Some(lease) = self.acquire(quirk) else { return };
        if self.id.1 == Mode::Read {
            assert!(lease.has_readers(), "a reader under a lease that was released");
            return self.give_back(&lease);
        }
        assert_eq!(lease.users.fetch_add(1, SeqCst), 0, "two threads under one lease");
        lease.users.fetch_sub(1, SeqCst);
        if !self.queues.offer(&self.id, &lease) || quirk == Quirk::LosesOffer {
            self.close(&lease);
        }
    }

    fn acquire(&self, quirk: Quirk) -> Option<Arc<ModelLease>> {
        let (parker, no_limit) = (Parker::default(), Deadline::new(BootInstant::BOOT, None));
        let waiter = match self.queues.arrive(self.id.clone(), TTL, no_limit, &parker) {
            Arrival::Leader(permit) => return self.lead(permit, quirk),
            Arrival::Passed(lease) => return Some(lease),
            Arrival::Queued(waiter) => waiter,
            Arrival::TimedOut => unreachable!("the wait has no limit"),
        };
        if quirk == Quirk::GivesUp {
            if let Some(lease) = waiter.leave() {
                self.give_back(&lease);
            }
            return None;
        }
        let mut pause = Duration::MAX;
        loop {
            parker.park_until(BootInstant::after(pause));
            pause = match waiter.check() {
                Wakeup::Leader(permit) => return self.lead(permit, quirk),
                Wakeup::Passed(lease) => return Some(lease),
                Wakeup::Outage(_) => return None,
                Wakeup::StaleOffer(lease) => {
                    let permit = lease.permit.lock().take();
                    self.close(&lease);
                    return match permit {
                        Some(permit) => self.lead(permit, quirk),
                        None => self.acquire(quirk),
                    };
                }
                Wakeup::Park(pause) => pause,
            };
        }
    }

    fn lead(&self, permit: LeaderPermit<Arc<ModelLease>>, quirk: Quirk) -> Option<Arc<ModelLease>> {
        if quirk == Quirk::MeetsOutage {
            permit.report_outage(BootInstant::BOOT);
            return None;
        }
        let others = self.open_leases.fetch_add(1, SeqCst);
        let lease = Arc::new(ModelLease {
            permit: Mutex::new(None),
            is_open: Mutex::new(true),
            passes: AtomicUsize::new(self.passes),
            users: AtomicUsize::new(0),
            readers: Readers::new(),
        });
        if self.id.1 == Mode::Read {
            permit.share(&lease);
        } else {
            assert!(others < self.id.leader_permits() as usize, "too many leaders");
            *lease.permit.lock() = Some(permit);
        }
        Some(lease)
    }

    fn give_back(&self, lease: &ModelLease) {
        if lease.readers.leave() {
            self.queues.stop_sharing(&self.id);
            self.close(lease);
        }
    }

    fn close(&self, lease: &ModelLease) {
        lease.passes.swap(0, SeqCst);
        let mut is_open = lease.is_open.lock();
        if mem::take(&mut *is_open) {
            self.open_leases.fetch_sub(1, SeqCst);
        }
        let permit = lease.permit.lock().take();
        drop((is_open, permit));
    }
}

/// Each lease says `passes` times that it can be passed. An offer asks once, and so does its taker.
fn check(passes: usize, quirks: [Quirk; 3]) {
    for mode in [Mode::Exclusive, Mode::Permits(2), Mode::Read] {
        check_mode(mode, passes, quirks);
    }
}

fn check_mode(mode: Mode, passes: usize, quirks: [Quirk; 3]) {
    model(3, move || {
        let (queues, open_leases) = (LocalQueues::new(), AtomicUsize::new(0));
        let scene =
            Arc::new(Scene { queues, id: QueueId("key".into(), mode), passes, open_leases });
        let threads = [quirks[1], quirks[2]].map(|quirk| {
            let scene = Arc::clone(&scene);
            thread::spawn(move || scene.section(quirk))
        });
        scene.section(quirks[0]);
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(scene.open_leases.load(SeqCst), 0, "a lease was forgotten");
        assert!(scene.queues.0.lock().is_empty(), "a permit was forgotten");
    });
}

#[test]
fn every_thread_gets_the_lock_whether_or_not_leases_are_passed() {
    check(0, [Quirk::None; 3]);
    check(usize::MAX, [Quirk::None; 3]);
}

#[test]
fn an_offer_that_grows_old_is_released() {
    check(1, [Quirk::None; 3]);
}

#[test]
fn a_thread_that_gives_up_strands_no_offer_and_no_permit() {
    check(usize::MAX, [Quirk::None, Quirk::GivesUp, Quirk::None]);
}

#[test]
fn a_lease_that_is_lost_while_it_is_offered_does_not_stop_the_queue() {
    check(usize::MAX, [Quirk::LosesOffer, Quirk::None, Quirk::None]);
}

#[test]
fn an_outage_wakes_every_queued_thread() {
    check(usize::MAX, [Quirk::MeetsOutage, Quirk::None, Quirk::GivesUp]);
}
