//! Threads of one process pass a lease among themselves, and starve nobody by it.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Topology, until};
use parking_lot::Mutex;
use redis_synchronized::{Client, Error, Guard, Watch};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const THREADS: usize = 8;

/// Runs `section` under `mutex` from several threads without a break, for as long as `meanwhile` takes.
fn under_load(
    mutex: &redis_synchronized::Mutex,
    section: impl Fn(usize, &Guard) + Sync,
    meanwhile: impl FnOnce(),
) {
    under_load_of(|| mutex.lock(), section, meanwhile);
}

/// [`under_load`] with any kind of lock.
pub(super) fn under_load_of(
    lock: impl Fn() -> Result<Guard, Error> + Sync,
    section: impl Fn(usize, &Guard) + Sync,
    meanwhile: impl FnOnce(),
) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stop, lock, section) = (&AtomicBool::new(false), &lock, &section);
    thread::scope(|scope| {
        let _stop = Stop(stop);
        for index in 0..THREADS {
            scope.spawn(move || {
                while !stop.load(SeqCst) {
                    let guard = lock().unwrap();
                    section(index, &guard);
                    guard.unlock().unwrap();
                }
            });
        }
        meanwhile();
    });
}

pub(super) fn await_passes(client: &Client, count: u64) {
    until("leases are passed", || client.stats().passed >= count);
}

#[test]
fn a_busy_process_yields_after_a_few_milliseconds() {
    // Each section takes at least this long, so their number bounds the time on any machine.
    const SECTION: Duration = Duration::from_micros(100);
    let (server, client) = server_and_client();
    let (other, sections) = (server.client(), Mutex::new(Vec::new()));
    let connection = Mutex::new(server.connect().unwrap());
    let section = |_, _: &Guard| {
        let start = Instant::now();
        let token: String = redis::cmd("GET").arg("k").query(&mut *connection.lock()).unwrap();
        sections.lock().push(token);
        while start.elapsed() < SECTION {}
    };
    under_load(&client.mutex("k"), section, || {
        await_passes(&client, 50);
        (0..20).for_each(|_| other.mutex("k").lock().unwrap().unlock().unwrap());
    });
    let sections = sections.into_inner();
    let longest_lease = sections.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap();
    assert!(longest_lease > 1 && SECTION * longest_lease as u32 <= Duration::from_millis(3));
}

#[test]
fn a_busy_process_goes_to_the_back_of_the_queue() {
    let (server, client) = server_and_client();
    let (other, overtakers) = (server.client(), AtomicU64::new(0));
    let section = |_, _: &Guard| {
        // With the other client queued, this section is slow enough to end the lease.
        if other.status("k").unwrap().queued > 0 {
            overtakers.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(3));
        }
    };
    under_load(&client.mutex("k"), section, || {
        for _ in 0..20 {
            let _guard = other.mutex("k").lock().unwrap();
            assert!(overtakers.swap(0, SeqCst) <= 1);
        }
    });
}

#[test]
fn no_thread_starves() {
    let (_server, client) = server_and_client();
    let counts = [const { AtomicU64::new(0) }; THREADS];
    let section = |index: usize, _: &Guard| _ = counts[index].fetch_add(1, SeqCst);
    under_load(&client.mutex("k"), section, || {
        await_passes(&client, 1000);
        for _ in 0..10 {
            counts.iter().for_each(|count| count.store(0, SeqCst));
            until("every thread has been in", || counts.iter().all(|it| it.load(SeqCst) > 0));
        }
    });
}

#[test]
fn each_receiver_has_a_higher_fence_and_a_watch_of_its_own() {
    let (_server, client) = server_and_client();
    let previous = Mutex::new(None::<(u64, Watch)>);
    let section = |_, guard: &Guard| {
        let fence = guard.fence().unwrap();
        if let Some((earlier, watch)) = previous.lock().replace((fence, guard.watch())) {
            assert!(earlier < fence);
            assert!(!watch.is_held() && watch.fence().is_err());
        }
    };
    under_load(&client.mutex("k"), section, || await_passes(&client, 200));
}

#[test]
fn the_holders_of_one_lease_get_their_fences_without_a_request_each() {
    let fixture = Fixture::start();
    let section = |_, guard: &Guard| _ = guard.fence().unwrap();
    under_load(&fixture.ours.mutex("k"), section, || await_passes(&fixture.ours, 5000));
    let stats = fixture.ours.stats();
    // Each range lasts for as long as it took to get it, at a fence a microsecond.
    assert!((fixture.count(is::fence) as u64) < (stats.acquired - stats.passed) * 3);
}

#[test]
fn a_fence_that_came_from_another_key_is_below_the_next_receivers() {
    let (_server, client) = server_and_client();
    let last = AtomicU64::new(0);
    let section = |index: usize, guard: &Guard| {
        let mut fence = guard.fence().unwrap();
        assert!(last.load(SeqCst) < fence);
        if index == 0 {
            // This one is the server's clock, and so above the range that "k" got earlier.
            fence = client.mutex_all(["k", "other"]).lock().unwrap().fence().unwrap();
        }
        last.store(fence, SeqCst);
    };
    under_load(&client.mutex("k"), section, || await_passes(&client, 2000));
}

#[test]
fn a_downgraded_lease_is_never_passed_to_a_writer() {
    let (_server, client) = server_and_client();
    // Redis takes a notification only from an exclusive holder.
    let section = |index: usize, guard: &Guard| match index % 2 {
        0 => guard.downgrade().unwrap(),
        _ => guard.notify_one().unwrap(),
    };
    under_load(&client.mutex("k"), section, || {
        until("it is used", || client.stats().acquired > 2000)
    });
}

#[test]
fn fair_and_timed_locks_are_never_passed() {
    let (_server, client) = server_and_client();
    for mutex in [client.mutex("k").fair(true), client.mutex("k").max_hold(Duration::from_secs(60))]
    {
        let goal = client.stats().acquired + 200;
        under_load(&mutex, |_, _| {}, || until("it is used", || client.stats().acquired > goal));
    }
    assert_eq!(client.stats().passed, 0);
}

#[test]
fn a_lease_goes_only_to_a_thread_with_the_same_ttl() {
    let (_server, client) = server_and_client();
    let section = |least, most| {
        move |_, guard: &Guard| assert!((least..most).contains(&guard.remaining().as_secs()))
    };
    under_load(&client.mutex("k"), section(0, 10), || {
        let long = client.mutex("k").ttl(Duration::from_secs(600));
        under_load(&long, section(500, 600), || await_passes(&client, 2000));
    });
}

#[test]
fn a_thread_that_hangs_with_a_lost_lock_holds_up_no_sibling() {
    let (server, client) = server_and_client();
    let mutex = client.mutex("k").ttl(Duration::from_secs(1));
    let hung = mutex.lock().unwrap();
    let sibling = thread::spawn(move || mutex.lock_owned());
    until("the sibling waits", || client.stats().waiting == 1);
    server.run(&["DEL", "k"]);
    let next = sibling.join().unwrap().unwrap();
    assert!(hung.unlock().is_err());
    next.unlock().unwrap();
}

#[test]
fn waits_that_run_out_in_the_local_queue_leave_no_lease_behind() {
    let (server, client) = server_and_client();
    thread::scope(|scope| {
        for seed in 0..THREADS as u64 {
            let (lock, permits) = (client.rwlock("k"), client.semaphore("p", 2));
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for round in 0..900 {
                    let wait = Duration::from_micros(random.u64(..400));
                    let _guard = match round / 300 {
                        0 => lock.try_write_for(wait).unwrap(),
                        1 => permits.try_acquire_for(wait).unwrap(),
                        _ if seed == 0 => lock.try_write_for(wait).unwrap(),
                        _ => lock.try_read_for(wait).unwrap(),
                    };
                    thread::sleep(Duration::from_micros(random.u64(..50)));
                }
            });
        }
    });
    let stats = client.stats();
    assert!(stats.busy > 0 && stats.held == 0 && stats.waiting == 0, "{stats:?}");
    until("nothing is left", || server.keys().is_empty());
}

/// Threads pass one short lease around, and stop their process while it is between two of them.
fn pass_a_lease_around(url: &str) {
    let client = Client::connect(url).unwrap();
    for _ in 0..3 {
        let (mutex, client) = (client.mutex(KEY).ttl(ms(60)), client.clone());
        thread::spawn(move || {
            loop {
                let Ok(guard) = mutex.lock() else { continue };
                drop(guard);
                // Passed on and not released, so it is now between two threads.
                if client.stats().held == 1 {
                    kill_process(rustix::process::getpid(), Signal::STOP).unwrap();
                }
            }
        });
    }
    for _ in 0..40 {
        let before = client.stats().acquired;
        until("the local queue moves", || client.stats().acquired > before);
    }
}

#[test]
fn a_lease_that_runs_out_between_two_threads_does_not_stop_the_local_queue() {
    if let Some(url) = child::input() {
        return pass_a_lease_around(&url);
    }
    let deployment = Deployment::start(Topology::Quorum(3));
    let mut child = child::this_test(&deployment.url()).stdout(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        thread::sleep(ms(100));
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    }
    assert!(child.wait().unwrap().success());
}
