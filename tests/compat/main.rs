//! Today's code runs beside release 0.1, and compiles the programs that were written for it.
//!
//! To add a case, write a function in `cases.rs` and name it in `cases_for!` below. What only today's
//! code can do is in `new_states.rs`. This is a test
//! binary of its own because it runs a compiler, which would starve the suite's timed tests.

mod cases;
mod fleet;
mod new_states;
mod release;

use std::fs;

use release::{old_release, repository};

/// A module with a test for each case, in which the clients log in as `$user`.
macro_rules! cases_for {
    ($module:ident, $user:ident, [$($more:ident),*]) => {
        cases_for!(@tests $module, $user,
            waiters_are_served_in_order,
            no_update_is_lost,
            fences_rise,
            each_reads_the_others_token,
            readers_share_one_group,
            permits_are_counted_together,
            notify_wakes_a_sleeper,
            min_hold_keeps_the_key
            $(, $more)*
        );
    };
    (@tests $module:ident, $user:ident, $($case:ident),*) => {
        mod $module {
            $(#[test]
            fn $case() {
                crate::fleet::in_both_directions(crate::fleet::User::$user, crate::cases::$case);
            })*
        }
    };
}

cases_for!(default_user, Default, [the_lock_is_handed_over_by_message]);
// This user may neither subscribe nor publish, so its waiters poll.
cases_for!(acl_line, AclLine, []);
cases_for!(acl_line_with_messages, AclLineWithMessages, [the_lock_is_handed_over_by_message]);
// The old release takes such a server only with `allow_eviction`, and writes no records.
cases_for!(on_a_cache, OfACache, []);

#[test]
fn the_old_worker_is_the_old_code() {
    let old = old_release();
    let packages = old.worker.local_packages();
    for name in ["lock", "lock-macros"] {
        assert!(packages.contains(&&*old.source.join(name)), "{packages:?}");
        assert!(!packages.contains(&&*repository().join(name)), "{packages:?}");
    }

    // That is what Cargo meant to build. The scripts in the program show what it did link.
    let program = fs::read(old.worker.programs()[0]).unwrap();
    let program = String::from_utf8_lossy(&program);
    for script in ["acquire", "free", "release", "shared/base", "shared/holders", "shared/queue"] {
        let path = old.source.join(format!("lock/src/protocol/lua/{script}.lua"));
        assert!(program.contains(&fs::read_to_string(path).unwrap()), "it lacks {script}.lua");
    }
}

#[test]
fn the_old_examples_compile_with_todays_library() {
    let old = old_release();
    let examples = old.examples.as_ref().unwrap_or_else(|errors| panic!("{errors}"));
    assert_eq!(examples.programs().len(), 5, "{:?}", examples.programs());

    let packages = examples.local_packages();
    assert!(packages.contains(&&*repository().join("lock")), "{packages:?}");
    assert!(!packages.iter().any(|package| package.starts_with(&old.source)), "{packages:?}");
}
