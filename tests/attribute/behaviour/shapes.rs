//! Every shape of function compiles, and means what it meant without the attribute.

use std::fmt::{Debug, Display};
use std::rc::Rc;

use redis_synchronized::{Error, redis_synchronized, testing};

use crate::{is_locked, panic_message};

#[derive(Debug, PartialEq)]
struct Stack(Vec<u8>);

impl Stack {
    #[redis_synchronized(key = "shapes:stack")]
    fn new() -> Self {
        Self(vec![])
    }

    #[redis_synchronized(key = "shapes:stack")]
    fn with(mut self, value: u8) -> Self {
        self.0.push(value);
        self
    }

    #[redis_synchronized(key = "shapes:stack")]
    fn top(&mut self) -> Result<&mut u8, Error> {
        assert!(!format!("{self:?}").is_empty());
        Ok(self.0.last_mut().unwrap())
    }

    #[redis_synchronized(key = "shapes:stack")]
    fn sum(self: Rc<Self>) -> u8 {
        self.0.iter().sum()
    }
}

#[test]
fn methods_take_any_receiver_and_return_borrows() {
    testing::init();
    let mut stack = Stack::new().with(1).with(2);
    *stack.top().unwrap() = 5;
    assert_eq!(Rc::new(stack).sum(), 6);
}

#[test]
fn traits_lock_in_default_methods_and_in_implementations() {
    trait Job {
        type Outcome;
        fn run(&self) -> Self::Outcome;
        fn name(&self) -> &'static str {
            "shapes:job"
        }
        #[redis_synchronized(key = self.name())]
        fn guarded(&self) -> (bool, Self::Outcome) {
            (is_locked(self.name()), self.run())
        }
    }
    impl Job for u8 {
        type Outcome = Result<bool, Error>;
        #[redis_synchronized(key = "shapes:job:{self}")]
        fn run(&self) -> Self::Outcome {
            Ok(is_locked("shapes:job:7"))
        }
    }
    testing::init();
    let job: &dyn Job<Outcome = _> = &7;
    assert_eq!(job.guarded(), (true, Ok(true)));
}

#[test]
fn generic_functions_borrow_from_their_parameters() {
    #[redis_synchronized(key = "shapes:{name}")]
    fn largest<T>(name: impl Display, values: &mut [T]) -> Option<&mut T>
    where
        T: Ord,
    {
        values.iter_mut().max()
    }
    testing::init();
    assert_eq!(largest("generic", &mut [1, 3, 2]), Some(&mut 3));
}

#[test]
fn the_return_type_still_drives_coercion_and_the_question_mark() {
    #[redis_synchronized(key = "shapes:coercion")]
    fn boxed(text: &str) -> Result<Box<dyn Debug>, Box<dyn std::error::Error>> {
        if text.is_empty() {
            return Ok(Box::new(()));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }
    #[redis_synchronized(key = "shapes:coercion", wait = 60, on_busy = Box::new('b'))]
    fn branches(number: bool) -> Box<dyn Display> {
        if number { Box::new(1) } else { Box::new("one") }
    }
    testing::init();
    assert_eq!(format!("{:?}", [boxed(""), boxed("4")]), "[Ok(()), Ok(4)]");
    assert!(boxed("x").is_err());
    assert_eq!(format!("{} {}", branches(true), branches(false)), "1 one");
}

#[test]
fn a_function_may_never_return() {
    #[redis_synchronized(key = "shapes:never")]
    fn never() -> ! {
        panic!("locked: {}", is_locked("shapes:never"))
    }
    testing::init();
    assert_eq!(panic_message(|| never()), "locked: true");
    assert!(!is_locked("shapes:never"));
}

#[test]
fn qualifiers_and_attributes_stay() {
    #[redis_synchronized(key = "shapes:attributes")]
    #[inline]
    unsafe extern "C" fn read(
        #[cfg(any())] absent: u8,
        #[expect(unused)] spare: u8,
        #[cfg_attr(test, allow(unused))] other: u8,
        at: *const u8,
    ) -> u8 {
        //! Inner attributes stay first.
        #![expect(non_snake_case)]
        let Value = unsafe { *at };
        Value + 1
    }
    testing::init();
    let value = 4;
    assert_eq!(unsafe { read(0, 0, &raw const value) }, 5);
}

#[test]
fn the_attributes_own_variables_are_out_of_sight() {
    #[redis_synchronized(key = "shapes:{slot}", wait = 60, on_busy = error)]
    fn sum(slot: u8, returns: u8, on_error: u8, entered: u8, error: u8, _: u8, arg5: u8) -> u8 {
        slot + returns + on_error + entered + error + arg5
    }
    testing::init();
    assert_eq!(sum(1, 2, 4, 8, 16, 99, 32), 63);
}

#[test]
fn macro_rules_can_write_any_part() {
    macro_rules! from_parts {
        ($key:expr, $vis:vis fn $name:ident($id:ident) -> $output:ty $body:block) => {
            #[redis_synchronized(key = $key)]
            $vis fn $name($id: u8) -> $output $body
        };
    }
    macro_rules! doubled {
        ($name:ident, $key:literal, $value:expr) => {
            #[redis_synchronized(key = $key)]
            fn $name(id: u8) -> u8 {
                $value * 2
            }
        };
    }
    from_parts!("shapes:macro:{id}", fn locked(id) -> impl Debug { is_locked("shapes:macro:1") });
    doubled!(six, "shapes:macro:{id}", 1 + 2);
    testing::init();
    assert_eq!(format!("{:?}", locked(1)), "true");
    assert_eq!(six(2), 6);
}
