//! `keys`: a list that is known only at run time.

use std::collections::BTreeSet;
use std::sync::Arc;

use redis_synchronized::{Error, ErrorKind, redis_synchronized, testing};

use crate::{held_by_rival, is_locked};

fn all_locked(keys: impl IntoIterator<Item: AsRef<str>>) -> bool {
    keys.into_iter().all(|key| is_locked(key.as_ref()))
}

#[test]
fn a_collection_is_only_borrowed() {
    const NAMES: [&str; 2] = ["lists:a", "lists:b"];
    macro_rules! locks {
        ($($list:ty = $value:expr),* $(,)?) => {$({
            #[redis_synchronized(keys = names)]
            fn locks(names: $list) -> bool {
                let _still_here = names;
                all_locked(NAMES)
            }
            assert!(locks($value), stringify!($list));
            assert!(!NAMES.into_iter().any(is_locked));
        })*};
    }
    testing::init();
    let owned = || NAMES.map(String::from);
    locks! {
        Vec<String> = owned().into(),
        &[&str] = &NAMES,
        &[String] = &owned(),
        &mut Vec<String> = &mut owned().into(),
        [String; 2] = owned(),
        BTreeSet<String> = owned().into(),
        Arc<[String]> = owned().into(),
    }
}

#[test]
fn an_iterator_may_format_its_keys_from_a_parameter_that_the_body_keeps() {
    #[redis_synchronized(keys = ids.iter().map(|id| format!("lists:{region}:{id}")))]
    fn locks(region: &str, ids: Vec<u8>) -> (bool, Vec<u8>) {
        (all_locked((0..9).map(|id| format!("lists:eu:{id}"))), ids)
    }
    testing::init();
    let ids = vec![8, 0, 1, 2, 3, 4, 5, 6, 7, 8];
    assert_eq!(locks("eu", ids.clone()), (true, ids));
}

#[test]
fn a_parameter_that_cannot_be_borrowed_is_used_up() {
    const NAMES: [&str; 2] = ["lists:c", "lists:d"];
    #[redis_synchronized(keys = names)]
    fn opaque(names: impl IntoIterator<Item: AsRef<str>>) -> bool {
        all_locked(NAMES)
    }
    #[redis_synchronized(keys = names)]
    fn generic<L: IntoIterator<Item = &'static str>>(names: L) -> bool {
        all_locked(NAMES)
    }
    #[redis_synchronized(keys = names)]
    fn iterator(names: std::str::Split<char>) -> bool {
        all_locked(NAMES)
    }
    testing::init();
    assert!(opaque(NAMES) && generic(NAMES) && iterator("lists:c lists:d".split(' ')));
}

#[test]
fn a_field_or_a_call_gives_the_list_and_the_body_may_change_it() {
    struct Batch(Vec<String>);
    impl Batch {
        #[redis_synchronized(keys = self.0)]
        fn drain(&mut self) -> bool {
            all_locked(self.0.drain(..))
        }
        #[redis_synchronized(keys = self.0.clone())]
        fn by_call(&self) -> bool {
            all_locked(&self.0)
        }
        #[redis_synchronized(keys = &self.0[1..])]
        fn by_reference(&self) -> [bool; 2] {
            ["lists:e", "lists:f"].map(is_locked)
        }
    }
    testing::init();
    let mut batch = Batch(vec!["lists:e".into(), "lists:f".into()]);
    assert_eq!(batch.by_reference(), [false, true]);
    assert!(batch.by_call() && batch.drain());
}

#[test]
fn a_list_that_is_written_out_has_templates() {
    #[redis_synchronized(keys = ["lists:from:{id}", "lists:to:{id}"])]
    fn plain(id: u8) -> bool {
        all_locked(["lists:from:1", "lists:to:1"])
    }
    #[redis_synchronized(keys = &["lists:from:{id}"])]
    fn borrowed(id: u8) -> bool {
        is_locked("lists:from:1")
    }
    testing::init();
    assert!(plain(1) && borrowed(1));
}

#[test]
fn an_empty_list_is_a_usage_error_and_a_busy_key_leaves_the_others_free() {
    #[redis_synchronized(keys = names, wait = 0)]
    fn call(names: &[&str]) -> Result<(), Error> {
        unreachable!()
    }
    let _held = held_by_rival("lists:h");
    let empty = call(&[]).unwrap_err();
    assert_eq!((empty.kind(), empty.body_ran()), (ErrorKind::Usage, false));
    let busy = call(&["lists:g", "lists:h"]).unwrap_err();
    assert_eq!(
        (busy.kind(), busy.key()),
        (ErrorKind::Busy, Some("lists:h"))
    );
    assert!(!is_locked("lists:g"));
}
