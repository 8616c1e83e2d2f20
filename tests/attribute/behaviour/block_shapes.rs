//! Every shape of `impl` block compiles, and locks its marked methods and no others.

#![expect(
    non_local_definitions,
    reason = "each test has its macros beside their use"
)]

use std::fmt::Display;
use std::ops::Add;

use redis_synchronized::{Client, redis_synchronized, testing};

use crate::{is_locked, rival};

struct Row<T, const N: usize>([T; N]);

/// A block may have docs.
#[redis_synchronized(key = "impls:row:{N}:{self.0.len()}")]
impl<T, const N: usize> Row<T, N>
where
    T: Ord,
    [T; N]: Sized,
{
    #![allow(clippy::unused_self)]

    const EMPTY: [u8; 0] = { [] };

    /// So may a method.
    #[synchronized]
    #[inline]
    pub(crate) fn largest<U>(&mut self, other: U) -> (Option<&mut T>, U)
    where
        U: Copy,
    {
        #![expect(non_snake_case)]
        let Locked = is_locked("impls:row:2:2");
        assert!(Locked && Self::EMPTY.is_empty());
        (self.0.iter_mut().max(), other)
    }
}

#[test]
fn a_generic_block_keeps_its_other_items_and_attributes() {
    testing::init();
    assert_eq!(Row([1, 3]).largest('x'), (Some(&mut 3), 'x'));
}

#[test]
fn a_trait_implementation_locks() {
    struct Sum(u8);
    #[redis_synchronized(key = "impls:sum:{self.0}:{other}")]
    impl<T: Display> Add<T> for Sum {
        type Output = bool;
        #[synchronized]
        fn add(self, other: T) -> Self::Output {
            is_locked("impls:sum:1:two")
        }
    }
    testing::init();
    assert!(Sum(1) + "two");
}

#[test]
fn cfg_decides_which_methods_exist_and_which_are_marked() {
    struct Build;
    #[redis_synchronized(key = "impls:cfg:{id}")]
    impl Build {
        #[cfg(any())]
        #[synchronized(no_such_argument)]
        async fn absent() {}

        #[synchronized]
        #[cfg(any())]
        fn either() {}

        #[synchronized]
        #[cfg(test)]
        fn either(id: u8) -> bool {
            is_locked("impls:cfg:1")
        }

        #[cfg_attr(test, inline, cfg_attr(all(test, test), synchronized(ttl = 5, fair)))]
        #[cfg_attr(not(test), synchronized(read))]
        fn marked(id: u8) -> bool {
            is_locked("impls:cfg:1")
        }

        #[cfg_attr(any(), synchronized)]
        fn unmarked() -> bool {
            is_locked("impls:cfg:1")
        }
    }
    testing::init();
    assert!(Build::either(1) && Build::marked(1) && !Build::unmarked());
}

#[test]
fn other_attribute_macros_run_in_their_order() {
    struct Traced(u8);
    #[redis_synchronized(key = "impls:traced:{self.0}:{x}")]
    impl Traced {
        // `skip` would not find `y` if the marker had already replaced the pattern.
        #[tracing::instrument(skip(self, y))]
        #[synchronized]
        fn above(&self, (x, y): (u8, u8)) -> bool {
            is_locked(&format!("impls:traced:1:{y}"))
        }

        #[synchronized]
        #[redis_synchronized(key = "impls:inner")]
        fn below(&self, x: u8) -> [bool; 2] {
            ["impls:traced:1:2", "impls:inner"].map(is_locked)
        }

        #[redis_synchronized(key = "impls:inner")]
        fn apart() -> [bool; 2] {
            ["impls:traced:1:2", "impls:inner"].map(is_locked)
        }
    }
    testing::init();
    assert!(Traced(1).above((2, 2)));
    assert_eq!(
        [Traced(1).below(2), Traced::apart()],
        [[true, true], [false, true]]
    );
}

struct Service {
    name: &'static str,
    locks: Client,
}

impl Service {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            locks: rival(),
        }
    }

    fn is_locked(&self) -> bool {
        is_locked(&format!("impls:{}", self.name))
    }
}

#[test]
fn a_macro_may_write_the_block_around_its_callers_methods() {
    macro_rules! monitor {
        ($($method:item)*) => {
            #[redis_synchronized(key = "impls:{self.name}", client = self.locks)]
            impl Service { $($method)* }
        };
    }
    macro_rules! all_marked {
        ($($method:item)*) => {
            #[redis_synchronized(key = format!("impls:{}", self.name), client = self.locks)]
            impl Service { $(#[synchronized] $method)* }
        };
    }
    monitor! {
        fn plain(&self) -> bool { self.is_locked() }
        #[synchronized] fn first(&self) -> bool { self.is_locked() }
        const TWO: usize = 2;
        #[synchronized(read)] fn second(&self) -> bool { self.is_locked() }
    }
    all_marked! {
        /// It has an attribute of its own.
        fn third(&self) -> bool { self.is_locked() }
        pub(crate) fn fourth(&self) -> bool { self.is_locked() }
    }
    let service = Service::new("around");
    assert_eq!([service.first(), service.second()], [true; Service::TWO]);
    assert!(service.third() && service.fourth() && !service.plain());
}

#[test]
fn a_macro_may_write_the_methods_under_its_callers_arguments() {
    macro_rules! methods {
        ($key:expr, $client:expr, $(#[$marker:meta] $vis:vis $name:ident -> $output:ty),*) => {
            #[redis_synchronized(key = $key, client = $client)]
            impl Service {
                $(#[$marker] $vis fn $name(&self) -> $output { self.is_locked() })*
            }
        };
    }
    methods!("impls:{self.name}", self.locks, #[synchronized] fifth -> bool, #[synchronized(fair)] pub(crate) sixth -> bool);
    let service = Service::new("under");
    assert!(service.fifth() && service.sixth());
}

#[test]
fn a_format_string_of_a_macro_captures_its_callers_self() {
    #[derive(Debug)]
    struct Named;
    macro_rules! monitor {
        ($method:item) => {
            #[redis_synchronized(key = format!("impls:{self:?}"))]
            impl Named { $method }
        };
    }
    monitor! {
        #[synchronized] fn locks(&self) -> bool { is_locked("impls:Named") }
    }
    testing::init();
    assert!(Named.locks());
}
