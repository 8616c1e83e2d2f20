//! The lock outlives all that the function owns, and every way out releases it.

use std::cell::RefCell;
use std::io;

use redis_synchronized::{redis_synchronized, testing};

use crate::{is_locked, panic_message};

/// The names of the tracked values that dropped, in order, and whether `key` was locked just then.
struct Log {
    key: &'static str,
    drops: RefCell<Vec<(&'static str, bool)>>,
}

struct Tracked<'a>(&'a Log, &'static str);

impl Log {
    fn new(key: &'static str) -> Self {
        testing::init();
        let drops = RefCell::default();
        Self { key, drops }
    }

    fn track(&self, name: &'static str) -> Tracked<'_> {
        Tracked(self, name)
    }
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        let Self(log, name) = *self;
        log.drops.borrow_mut().push((name, is_locked(log.key)));
    }
}

/// The same method twice, with the attribute and without.
macro_rules! twins {
    ($($signature_and_body:tt)*) => {
        #[redis_synchronized(key = "drops:order")]
        fn locked $($signature_and_body)*
        fn plain $($signature_and_body)*
    };
}

impl<'a> Tracked<'a> {
    twins! {
        (self, used: Self, _unused: Self, _: Self, (_part, _): (Self, Self), last: Self) -> usize {
            let _local = last.0.track("local");
            used.0.track("temporary").1.len() + self.1.len()
        }
    }

    fn call(log: &'a Log, method: fn(Self, Self, Self, Self, (Self, Self), Self) -> usize) {
        let names = ["self", "used", "unused", "_", "part", "rest", "last"];
        let [this, used, unused, wildcard, part, rest, last] = names.map(|name| log.track(name));
        method(this, used, unused, wildcard, (part, rest), last);
    }
}

#[test]
fn parameters_and_temporaries_drop_under_the_lock_in_their_usual_order() {
    let log = Log::new("drops:order");
    Tracked::call(&log, Tracked::plain);
    let usual = log.drops.take();
    assert_eq!(usual.len(), 9);

    Tracked::call(&log, Tracked::locked);
    let expected: Vec<_> = usual.iter().map(|&(name, _)| (name, true)).collect();
    assert_eq!(log.drops.take(), expected);
    assert!(!is_locked(log.key));
}

#[test]
fn a_self_that_the_body_never_names_drops_under_the_lock() {
    struct Job<'a>(Tracked<'a>);
    impl Job<'_> {
        #[redis_synchronized(key = "drops:self")]
        fn finish(self) {}
    }
    let log = Log::new("drops:self");
    let job = Job(log.track("job"));
    assert_eq!(job.0.1, "job");
    job.finish();
    assert_eq!(log.drops.take(), [("job", true)]);
}

#[test]
fn every_way_out_releases_after_the_parameters_drop() {
    #[redis_synchronized(key = "drops:exits")]
    fn leave(way: &str, _tracked: Tracked) -> io::Result<()> {
        match way {
            "return" => return Ok(()),
            "?" => Err(io::Error::other(way))?,
            _ => assert_eq!(way, "end"),
        }
        Ok(())
    }
    let log = Log::new("drops:exits");
    for way in ["end", "return", "?", "panic"] {
        let call = || leave(way, log.track(way));
        if way == "panic" {
            assert!(panic_message(std::panic::AssertUnwindSafe(call)).contains("panic"));
        } else {
            assert_eq!(call().is_err(), way == "?");
        }
        assert_eq!(log.drops.take(), [(way, true)]);
        assert!(!is_locked(log.key), "{way}");
    }
}

#[test]
fn the_return_value_lives_outside_the_lock() {
    #[redis_synchronized(key = "drops:lazy")]
    fn lazy() -> impl Iterator<Item = bool> {
        std::iter::once_with(|| is_locked("drops:lazy"))
    }
    testing::init();
    assert_eq!(lazy().next(), Some(false));
}
