//! How the arguments of a `#[synchronized]` method combine with those of its block.

use std::thread;
use std::time::Duration;

use redis_synchronized::testing::{self, Server};
use redis_synchronized::{Cancel, Client, Error, ErrorKind, Mode, State, redis_synchronized};

use crate::{await_waiter, command, held_by_rival, is_locked, state, take_away};

#[test]
fn marked_methods_lock_their_object_with_its_client_and_others_do_not() {
    struct Cart {
        id: u8,
        locks: Client,
    }
    #[redis_synchronized(key = "blocks:cart:{self.id()}", client = self.locks)]
    impl Cart {
        #[synchronized]
        fn add(&mut self) -> [State; 2] {
            [self.state(), self.total()]
        }
        #[synchronized(read)]
        fn total(&self) -> State {
            self.state()
        }
        fn state(&self) -> State {
            self.locks.status("blocks:cart:7").unwrap().state
        }
        fn id(&self) -> u8 {
            self.id
        }
    }
    let server = Server::start();
    let mut cart = Cart {
        id: 7,
        locks: server.client(),
    };
    assert_eq!(cart.add(), [State::Held(Mode::Exclusive); 2]);
    assert_eq!(cart.total(), State::Held(Mode::Read));
    assert_eq!(cart.state(), State::Free);
}

#[test]
fn a_method_replaces_what_it_names_and_keeps_the_rest() {
    struct Shop(&'static str);
    #[redis_synchronized(key = "blocks:{self.0}", ttl = 90)]
    impl Shop {
        #[synchronized(ttl = 900)]
        fn longer(&self) -> u32 {
            command("PTTL", "blocks:shop")
        }
        #[synchronized(key = "blocks:shops")]
        fn without_self() -> u32 {
            command("PTTL", "blocks:shops")
        }
        #[synchronized(keys = shelves)]
        fn list(&self, shelves: &[&str]) -> [bool; 2] {
            ["blocks:shop", shelves[0]].map(is_locked)
        }
    }
    testing::init();
    assert!(Shop("shop").longer() > 800_000);
    assert!((80_000..=90_000).contains(&Shop::without_self()));
    assert_eq!(Shop("shop").list(&["blocks:shelf"]), [false, true]);
}

#[test]
fn the_block_may_leave_the_key_and_the_wait_to_its_methods() {
    struct Jobs;
    #[redis_synchronized(min_hold = "5m", on_busy = false)]
    impl Jobs {
        #[synchronized(key = "blocks:job:{day}", wait = 0)]
        fn ran(day: u8) -> bool {
            true
        }
    }
    testing::init();
    assert_eq!([1, 1, 2].map(Jobs::ran), [true, false, true]);
}

#[test]
fn read_and_permits_are_one_choice() {
    struct Pool;
    #[redis_synchronized(key = "blocks:pool", permits = 3)]
    impl Pool {
        #[synchronized]
        fn shared() -> State {
            state("blocks:pool")
        }
        #[synchronized(read = false)]
        fn alone() -> State {
            state("blocks:pool")
        }
        #[synchronized(key = "blocks:sizes", read)]
        fn reader() -> State {
            state("blocks:sizes")
        }
    }
    #[redis_synchronized(key = "blocks:sizes", read)]
    impl Pool {
        #[synchronized(read = false)]
        fn writer() -> State {
            state("blocks:sizes")
        }
        #[synchronized(key = "blocks:pool", permits = 3)]
        fn counted() -> State {
            state("blocks:pool")
        }
    }
    testing::init();
    assert_eq!(
        [Pool::shared(), Pool::counted()],
        [State::Held(Mode::Permits(3)); 2]
    );
    assert_eq!(
        [Pool::alone(), Pool::writer()],
        [State::Held(Mode::Exclusive); 2]
    );
    assert_eq!(Pool::reader(), State::Held(Mode::Read));
}

#[test]
fn a_method_turns_a_switch_of_the_block_on_or_off() {
    struct Tree;
    #[redis_synchronized(key = "blocks:tree", reentrant = false)]
    impl Tree {
        #[synchronized]
        fn strict(inside: fn() -> Result<(), Error>) -> Result<(), Error> {
            inside()
        }
        #[synchronized(reentrant)]
        fn lenient(inside: fn() -> Result<(), Error>) -> Result<(), Error> {
            inside()
        }
    }
    #[redis_synchronized(key = "blocks:tree", reentrant = true)]
    impl Tree {
        #[synchronized]
        fn leaf() -> Result<(), Error> {
            Ok(())
        }
        #[synchronized(reentrant = false)]
        fn root() -> Result<(), Error> {
            Ok(())
        }
    }
    testing::init();
    assert_eq!(Tree::lenient(Tree::leaf), Ok(()));
    assert_eq!(
        Tree::lenient(Tree::root).unwrap_err().kind(),
        ErrorKind::Deadlock
    );
    assert_eq!(
        Tree::strict(Tree::leaf).unwrap_err().kind(),
        ErrorKind::Deadlock
    );
}

#[test]
fn wait_none_lifts_the_blocks_limit_and_drops_its_on_busy() {
    struct Door;
    #[redis_synchronized(key = "blocks:door", wait = 0, on_busy = false)]
    impl Door {
        #[synchronized]
        fn knock() -> bool {
            true
        }
        #[synchronized(wait = None)]
        fn queue() -> &'static str {
            "entered"
        }
    }
    let held = held_by_rival("blocks:door");
    assert!(!Door::knock());
    let waiter = thread::spawn(Door::queue);
    await_waiter("blocks:door");
    drop(held);
    assert_eq!(waiter.join().unwrap(), "entered");
}

#[test]
fn handlers_and_cancel_reach_every_method() {
    struct Worker(Cancel, &'static str);
    #[redis_synchronized(
        key = "blocks:worker",
        cancel = self.0,
        on_error = |error| format!("{} {:?}", self.1, error.kind()),
        on_lost = |value, _| value + "?",
    )]
    impl Worker {
        #[synchronized]
        fn lose(&self) -> String {
            take_away("blocks:worker");
            "done".into()
        }
        #[synchronized(on_error = |_| "own".into())]
        fn own(&self) -> String {
            unreachable!()
        }
    }
    testing::init();
    let worker = Worker(Cancel::new(), "ada");
    assert_eq!(worker.lose(), "done?");
    worker.0.cancel();
    assert_eq!([worker.lose(), worker.own()], ["ada Cancelled", "own"]);
}

#[test]
fn the_blocks_guard_is_a_monitor_for_its_methods() {
    struct Inbox;
    #[redis_synchronized(key = "blocks:inbox", guard = monitor)]
    impl Inbox {
        #[synchronized]
        fn take() -> Result<bool, Error> {
            thread::scope(|scope| {
                scope.spawn(Self::put);
                monitor.wait_for(Duration::new(30, 0))
            })
        }
        #[synchronized(guard = own)]
        fn put() -> Result<(), Error> {
            own.notify_all()
        }
    }
    testing::init();
    assert_eq!(Inbox::take(), Ok(true));
}

#[test]
fn crate_on_the_block_or_on_a_method_names_the_library() {
    use ::redis_synchronized as locks;
    struct Report;
    #[locks::redis_synchronized(key = "blocks:crate", crate = locks)]
    impl Report {
        #[locks::synchronized]
        fn inherited() -> bool {
            is_locked("blocks:crate")
        }
    }
    #[locks::redis_synchronized(key = "blocks:crate", crate = nowhere)]
    impl Report {
        #[synchronized(crate = locks)]
        fn own() -> bool {
            is_locked("blocks:crate")
        }
    }
    testing::init();
    assert!(Report::inherited() && Report::own());
}
