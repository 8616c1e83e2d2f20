//! Seeded properties of durations and of key names.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use kit::{Admin, Server};
use redis_synchronized::{ErrorKind, parse_duration};

use crate::support::*;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn jumble(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(1..8)).map(|_| pick(rng, pieces)).collect()
}

#[test]
fn a_duration_is_the_sum_of_its_parts_in_any_case_and_spacing() {
    let units = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("min", 60_000),
        ("s", 1000),
        ("ms", 1),
    ];
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let (mut text, mut millis) = (pick(&mut rng, &["", " ", "\t"]).to_owned(), 0);
        for _ in 0..rng.usize(1..4) {
            let ((unit, size), count) = (rng.choice(units).unwrap(), rng.u64(..1000));
            let unit = if rng.bool() { &unit.to_uppercase() } else { unit };
            let [inside, after] = [(); 2].map(|()| pick(&mut rng, &["", " "]));
            text += &format!("{count}{inside}{unit}{after}");
            millis += count * size;
        }
        text += pick(&mut rng, &["", "\r", "\r\n"]);
        assert_eq!(parse_duration(&text), Ok(ms(millis)), "{text:?}");
    }
}

#[test]
fn a_bare_number_is_seconds() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let millis = rng.u64(..100_000_000);
        let text = format!("{}.{:03}", millis / 1000, millis % 1000);
        assert_eq!(parse_duration(&text), Ok(Duration::from_millis(millis)), "{text:?}");
    }
}

#[test]
fn any_other_text_is_a_duration_or_a_clear_error() {
    let pieces = [
        "1",
        "0",
        "18446744073709551615",
        ".",
        "-",
        "e",
        " ",
        "s",
        "ns",
        "y",
        "inf",
        "nan",
        "é",
        "\x1b",
    ];
    let mut rng = Rng::with_seed(3);
    for _ in 0..20_000 {
        let text = jumble(&mut rng, &pieces);
        match parse_duration(&text) {
            Ok(time) => assert!(time.is_zero() || !text.starts_with(['-', 'i', 'n']), "{text:?}"),
            result => {
                drop(assert_fails(result, ErrorKind::Usage, &format!("{text:?} is not a duration")))
            }
        }
    }
}

#[test]
fn helper_keys_are_distinct_and_land_in_their_locks_slot() {
    let (fixture, cluster_node) =
        (Fixture::start(), Server::start_with(["--cluster-enabled", "yes"]));
    let pieces = ["{", "}", "{}", "{a}", "a", "b", ":", "~", "0", "é", "\0", " "];
    let mut rng = Rng::with_seed(4);
    for prefix in ["", "app:", "{app}:", "{"] {
        let client = connect(&fixture.relay.url(), &format!("prefix={prefix}"));
        for _ in 0..100 {
            let key = jumble(&mut rng, &pieces);
            client.mutex(&key).run(|guard| guard.fence()).unwrap();
            client.status(&key).unwrap();
        }
    }

    let (mut owners, mut cluster_node) = (HashMap::new(), cluster_node.connect().unwrap());
    for request in fixture.relay.requests().iter().filter(|it| it.is_script()) {
        let keys = &request.words[3..][..request.words[2].parse().unwrap()];
        let mut pipeline = redis::pipe();
        for key in keys {
            assert!(key.starts_with(&keys[0]), "{keys:?}");
            assert_eq!(*owners.entry(key.clone()).or_insert(keys[0].clone()), keys[0]);
            pipeline.cmd("CLUSTER").arg("KEYSLOT").arg(key);
        }
        let slots: Vec<u16> = pipeline.query(&mut cluster_node).unwrap();
        assert!(slots.iter().all(|slot| *slot == slots[0]), "{keys:?}: {slots:?}");
    }
    assert!(owners.len() > 1500);
}
