//! A forked child holds nothing of its parent's.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn the_child_neither_re_enters_nor_releases_nor_uses_the_parents_sockets() {
    let fixture = Fixture::start();
    let program = probe(&[("REDIS_LOCK_URL", &fixture.relay.url())]);
    let child = program.ask(&format!("fork {KEY}"));
    assert_eq!(child, "child: held false, entered false, unlock Err(Lost), other key Ok(())");
    assert_eq!(program.reply(), "parent: unlock Ok(())");

    let requests = fixture.relay.requests();
    let parent = format!(" {} ", program.pid());
    let connections = |of_parent: bool| -> HashSet<usize> {
        let scripts = requests.iter().filter(|it| it.is_script());
        let own =
            scripts.filter(|it| it.words.iter().any(|word| word.contains(&parent)) == of_parent);
        own.map(|it| it.connection).collect()
    };
    assert!(!connections(false).is_empty());
    assert!(connections(false).is_disjoint(&connections(true)));
}
