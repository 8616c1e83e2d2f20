//! Each option reaches the lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use redis_synchronized::testing::{self, Server};
use redis_synchronized::{Client, Error, ErrorKind, redis_synchronized};

use crate::{command, held_by_rival, is_locked, rival};

#[test]
fn one_thread_is_inside_at_a_time() {
    #[redis_synchronized(key = "options:exclusion")]
    fn increment(counter: &AtomicU32) {
        let seen = counter.load(Relaxed);
        thread::yield_now();
        counter.store(seen + 1, Relaxed);
    }
    testing::init();
    let counter = AtomicU32::new(0);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..100).for_each(|_| increment(&counter)));
        }
    });
    assert_eq!(counter.into_inner(), 400);
}

#[test]
fn every_spelling_of_a_duration_sets_the_expiry() {
    const SECONDS: u16 = 90;
    macro_rules! expiries {
        ($($ttl:expr),*) => {[$({
            #[redis_synchronized(key = "options:ttl", ttl = $ttl)]
            fn expiry() -> u32 {
                command("PTTL", "options:ttl")
            }
            expiry()
        }),*]};
    }
    testing::init();
    let literal = expiries!(90, 90_u64, 89.5, "90", "90000ms", " 1M 30s");
    let computed = expiries!(SECONDS, 2 * 45, "90s".to_owned(), Duration::new(90, 0));
    for expiry in literal.into_iter().chain(computed) {
        assert!((80_000..=90_000).contains(&expiry), "{expiry}");
    }
}

#[test]
fn wait_runs_out_no_sooner_than_it_says() {
    #[redis_synchronized(key = "options:wait", wait = 0.1, on_busy = false)]
    fn enter() -> bool {
        true
    }
    let held = held_by_rival("options:wait");
    let start = Instant::now();
    assert!(!enter());
    assert!(start.elapsed() >= Duration::from_millis(100));
    drop(held);
    assert!(enter());
}

#[test]
fn a_nested_call_re_enters_with_the_same_fence() {
    #[redis_synchronized(key = "options:nested", guard = hold)]
    fn fences(depth: u8) -> Result<Vec<u64>, Error> {
        let mut found = if depth > 0 {
            fences(depth - 1)?
        } else {
            vec![]
        };
        assert!(is_locked("options:nested"));
        found.push(hold.fence()?);
        Ok(found)
    }
    testing::init();
    let first = fences(2).unwrap();
    assert_eq!(first, [first[0]; 3]);
    assert!(fences(0).unwrap()[0] > first[0]);
}

#[test]
fn reentrant_false_makes_a_nested_call_a_deadlock() {
    #[redis_synchronized(key = "options:once", reentrant = false)]
    fn enter(again: bool) -> Result<(), Error> {
        if again { enter(false) } else { Ok(()) }
    }
    testing::init();
    assert_eq!(enter(false), Ok(()));
    assert_eq!(enter(true).unwrap_err().kind(), ErrorKind::Deadlock);
}

#[test]
fn fair_reaches_a_deployment_that_has_no_queue() {
    #[redis_synchronized(key = "options:fair", client = client, fair)]
    fn fair(client: &Client) -> Result<(), Error> {
        Ok(())
    }
    #[redis_synchronized(key = "options:fair", client = client, fair = false)]
    fn unfair(client: &Client) -> Result<(), Error> {
        Ok(())
    }
    let servers = [(); 3].map(|()| Server::start());
    let hosts = servers
        .each_ref()
        .map(|server| format!("127.0.0.1:{}", server.port()));
    let quorum = Client::connect(&format!("redis+quorum://{}", hosts.join(","))).unwrap();
    assert_eq!(fair(&rival()), Ok(()));
    assert_eq!(unfair(&quorum), Ok(()));
    assert_eq!(fair(&quorum).unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn background_release_returns_without_the_answer_that_would_show_a_loss() {
    #[redis_synchronized(key = "options:background", client = client, background_release)]
    fn loses_its_key(client: &Client, connection: &mut redis::Connection) -> Result<(), Error> {
        redis::cmd("DEL")
            .arg("options:background")
            .exec(connection)
            .unwrap();
        Ok(())
    }
    let server = Server::start();
    let client = server.client();
    let mut connection = redis::Client::open(server.url())
        .and_then(|client| client.get_connection())
        .unwrap();
    // Only a call that takes under 2 ms does, and a busy machine allows that only now and then.
    assert!((0..10_000).any(|_| loses_its_key(&client, &mut connection).is_ok()));
}

#[test]
fn read_admits_readers_and_no_writer() {
    #[redis_synchronized(key = "options:read", read)]
    fn admits() -> Result<(bool, bool), Error> {
        let lock = rival().rwlock("options:read");
        let reader = lock.try_read()?.is_some();
        Ok((reader, lock.try_write()?.is_some()))
    }
    testing::init();
    assert_eq!(admits(), Ok((true, false)));
}

#[test]
fn permits_admits_that_many() {
    #[redis_synchronized(key = "options:permits", client = rival(), permits = 3, wait = 0, on_busy = 0)]
    fn holders(limit: u8) -> u8 {
        if limit == 0 {
            1
        } else {
            1 + holders(limit - 1)
        }
    }
    assert_eq!(holders(5), 3);
}

#[test]
fn min_hold_runs_a_job_once() {
    #[redis_synchronized(key = "options:job", min_hold = "5m", wait = 0, on_busy = false)]
    fn ran() -> bool {
        true
    }
    testing::init();
    assert_eq!([ran(), ran()], [true, false]);
    assert!(command::<u32>("PTTL", "options:job") > 200_000);
}

#[test]
fn max_hold_ends_the_lease_of_a_body_that_hangs() {
    #[redis_synchronized(key = "options:hang", ttl = 1, max_hold = 1, guard = guard)]
    fn hang() -> Result<(), Error> {
        assert!(guard.watch().wait_for(Duration::new(20, 0)));
        Ok(())
    }
    testing::init();
    assert_eq!(hang().unwrap_err().kind(), ErrorKind::Lost);
}

#[test]
fn client_chooses_the_server() {
    struct Service {
        server: Server,
        locks: Arc<Client>,
    }
    impl Service {
        #[redis_synchronized(key = "options:client", client = self.locks)]
        fn locked_on(&self) -> Result<(bool, bool), Error> {
            let own = self.server.client().mutex("options:client").try_lock()?;
            Ok((own.is_none(), is_locked("options:client")))
        }
    }
    let server = Server::start();
    let locks = Arc::new(server.client());
    assert_eq!(Service { server, locks }.locked_on(), Ok((true, false)));
}

#[test]
fn crate_names_the_library() {
    use ::redis_synchronized as locks;
    #[locks::redis_synchronized(key = "options:crate", crate = locks)]
    fn locked() -> bool {
        is_locked("options:crate")
    }
    testing::init();
    assert!(locked());
}
