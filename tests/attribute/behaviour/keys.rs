//! Which Redis key a call locks.

use std::borrow::Cow;

use fastrand::Rng;
use redis_synchronized::{Error, ErrorKind, redis_synchronized, testing};

use crate::is_locked;

const PREFIX: &str = "keys";

struct Account {
    name: String,
    r#type: (u8, char),
}

impl Account {
    const KIND: &str = "account";

    #[redis_synchronized(key = "{PREFIX}:{Self::KIND}:{self.name}:{self.type.1}:{other.type.0:03}")]
    fn locks(&self, other: &Self, expected: &str) -> bool {
        is_locked(expected)
    }
}

#[test]
fn placeholders_take_fields_constants_and_styles() {
    testing::init();
    let account = Account {
        name: "ada".into(),
        r#type: (7, 'x'),
    };
    assert!(account.locks(&account, "keys:account:ada:x:007"));
}

#[test]
fn placeholders_take_what_patterns_bind() {
    #[redis_synchronized(key = "keys:{x}:{ type }:{N}")]
    fn locks<const N: u8>((x, _): (u8, u8), [r#type]: [char; 1]) -> bool {
        is_locked("keys:1:t:3")
    }
    testing::init();
    assert!(locks::<3>((1, 2), ['t']));
}

#[test]
fn placeholders_take_calls_in_chains_and_with_styles() {
    struct Order(u8, String);
    impl Order {
        fn kind() -> &'static str {
            "order"
        }
        fn id(&self) -> u8 {
            self.0
        }
        fn next(&self) -> Self {
            Self(self.0 + 1, self.1.clone())
        }
        #[redis_synchronized(
            key = "{prefix()}:{Self::kind()}:{self.id():03}:{other.next().1.trim().to_uppercase():?}"
        )]
        fn locks(&self, other: Self) -> (bool, Self) {
            (is_locked("keys:order:007:\"EU\""), other)
        }
    }
    fn prefix() -> &'static str {
        PREFIX
    }
    testing::init();
    assert!(Order(7, String::new()).locks(Order(1, " eu ".into())).0);
}

#[test]
fn a_call_in_a_placeholder_is_made_once() {
    #[redis_synchronized(key = "keys:call:{numbers.next().unwrap()}")]
    fn following(mut numbers: impl Iterator<Item = u8>) -> Option<u8> {
        assert!(is_locked("keys:call:1"));
        numbers.next()
    }
    testing::init();
    assert_eq!(following(1..), Some(2));
}

#[test]
fn doubled_braces_are_braces() {
    #[redis_synchronized(key = "keys:{{tag}}")]
    fn locks() -> bool {
        is_locked("keys:{tag}")
    }
    testing::init();
    assert!(locks());
}

#[test]
fn any_string_is_a_key_as_it_is_and_is_only_borrowed() {
    const KEY: &str = "keys:{constant}";
    #[redis_synchronized(key = [KEY, owned, shared, format!("keys:{}", id + 1), "keys:list:{id}"])]
    fn locks(owned: String, shared: Cow<str>, id: u8) -> [bool; 5] {
        [KEY, &owned, &shared, "keys:2", "keys:list:1"].map(is_locked)
    }
    testing::init();
    assert_eq!(locks("keys:owned".into(), "keys:cow".into(), 1), [true; 5]);
    assert!(!is_locked(KEY) && !is_locked("keys:list:1"));
}

#[test]
fn the_key_is_made_once_before_the_body() {
    fn next(counter: &mut u8) -> String {
        *counter += 1;
        format!("keys:once:{counter}")
    }
    #[redis_synchronized(key = next(&mut counter))]
    fn count(mut counter: u8) -> u8 {
        counter += 10;
        counter
    }
    testing::init();
    assert_eq!(count(0), 11);
    assert!(!is_locked("keys:once:1"));
}

#[test]
fn a_template_gives_the_key_that_format_gives_for_any_values() {
    #[redis_synchronized(key = "keys:any:{{{tag}}}:{number:+}{name}")]
    fn locks(tag: &str, number: i64, name: &str, expected: &str) -> bool {
        is_locked(expected)
    }
    fn text(rng: &mut Rng) -> String {
        let length = rng.usize(..100);
        let character = |_| match rng.choice("{}*'\"\\\0\r\n :".chars().collect::<Vec<_>>()) {
            Some(special) if rng.bool() => special,
            _ => rng.char(..),
        };
        (0..length).map(character).collect()
    }
    testing::init();
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (tag, number, name) = (text(rng), rng.i64(..), text(rng));
        let expected = format!("keys:any:{{{tag}}}:{number:+}{name}");
        assert!(locks(&tag, number, &name, &expected), "seed {seed}");
        assert!(!is_locked(&expected), "seed {seed}");
    }
}

#[test]
fn a_template_in_a_constant_is_refused_and_a_hash_tag_is_not() {
    const TEMPLATE: &str = "keys:account:{id}";
    const TAGGED: &str = "keys:{shop}:stock";
    #[redis_synchronized(key = TEMPLATE)]
    fn templated(id: u8) -> Result<u8, Error> {
        Ok(id)
    }
    #[redis_synchronized(key = TAGGED)]
    fn tagged(id: u8) -> bool {
        id == 1 && is_locked(TAGGED)
    }
    testing::init();
    let error = templated(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert!(
        error.to_string().contains("placeholder for `id`"),
        "{error}"
    );
    assert!(tagged(1));
}
