//! Today's code runs beside releases 0.1 and 0.2, and compiles the programs that were written for them.
//!
//! To add a case, write a function in `cases/` and name it in a list in `cases_for!` below. What 0.1
//! cannot do is in `new_states.rs`. Every commit is tested beside 0.2. Release 0.1 and the old examples
//! take more compiling, so their tests run only with `--include-ignored`.
//!
//! This is a test binary of its own because it runs a compiler, which would starve the suite's timed tests.

mod builds;
mod cases;
mod fleet;
mod new_states;
mod package;
mod release;

/// A module with a test for each case in the `$list`s, beside the release `$old` and as `$user`.
macro_rules! cases_for {
    ($module:ident, $old:ident, $user:ident, [$($list:ident),+]) => {
        mod $module {
            $(cases_for!(@$list $old, $user);)+
        }
    };
    (@since_0_1 $old:ident, $user:ident) => {
        cases_for!(@tests $old, $user, since_0_1:
            waiters_are_served_in_order,
            no_update_is_lost,
            fences_rise,
            each_reads_the_others_token,
            readers_share_one_group,
            permits_are_counted_together,
            notify_wakes_a_sleeper,
            min_hold_keeps_the_key,
            several_keys_are_taken_in_one_order,
            one_fence_covers_several_keys,
            a_deadlock_is_found_through_the_others_edge
        );
    };
    (@messages $old:ident, $user:ident) => {
        cases_for!(@tests $old, $user, since_0_1: the_lock_is_handed_over_by_message);
    };
    (@since_0_2 $old:ident, $user:ident) => {
        cases_for!(@tests $old, $user, since_0_2:
            weights_are_counted_together,
            an_upgrade_waits_for_the_others_reader,
            a_done_job_does_not_run_again,
            a_failed_job_goes_to_the_next_caller,
            a_job_is_skipped_only_once_it_has_started,
            a_latch_counts_each_name_once,
            a_barrier_goes_round_and_breaks
        );
    };
    (@prompts $old:ident, $user:ident) => {
        cases_for!(@tests $old, $user, since_0_2: the_last_reader_prompts_an_upgrade);
    };
    (@records $old:ident, $user:ident) => {
        cases_for!(@tests $old, $user, records:
            every_state_outlasts_the_eviction_of_its_key,
            an_evicted_lock_is_joined_and_handed_over,
            a_record_lasts_as_long_as_it_is_renewed,
            what_the_dead_leave_is_swept
        );
    };
    (@tests V0_1, $user:ident, $file:ident: $($case:ident),+) => {
        $(cases_for!(@test #[ignore = "run by scripts/release"] V0_1, $user, $file::$case);)+
    };
    (@tests $old:ident, $user:ident, $file:ident: $($case:ident),+) => {
        $(cases_for!(@test $old, $user, $file::$case);)+
    };
    (@test $(#[$attribute:meta])? $old:ident, $user:ident, $file:ident::$case:ident) => {
        #[test]
        $(#[$attribute])?
        fn $case() {
            let (old, user) = (crate::release::Release::$old, crate::fleet::User::$user);
            crate::fleet::in_both_directions(old, user, crate::cases::$file::$case);
        }
    };
}

// The user of the bare ACL line may neither subscribe nor publish, so its waiters poll. On a cache, a
// lock that is handed over is always claimed by a poll.

mod beside_0_1 {
    cases_for!(default_user, V0_1, Default, [since_0_1, messages]);
    cases_for!(acl_line, V0_1, AclLine, [since_0_1]);
    cases_for!(acl_line_with_messages, V0_1, AclLineWithMessages, [since_0_1, messages]);
    cases_for!(on_a_cache, V0_1, OfACache, [since_0_1]);
}

mod beside_0_2 {
    use crate::cases::records;
    use crate::fleet::side_by_side;
    use crate::release::Release;

    cases_for!(default_user, V0_2, Default, [since_0_1, since_0_2, messages, prompts]);
    cases_for!(acl_line, V0_2, AclLine, [since_0_1, since_0_2]);
    cases_for!(
        acl_line_with_messages,
        V0_2,
        AclLineWithMessages,
        [since_0_1, since_0_2, messages, prompts]
    );
    cases_for!(on_a_cache, V0_2, OfACache, [since_0_1, since_0_2, records]);
    cases_for!(acl_line_on_a_cache, V0_2, AclLineOnACache, [since_0_1, since_0_2, records]);

    #[test]
    fn the_first_stamp_costs_no_held_lock() {
        side_by_side(Release::V0_2, crate::cases::since_0_2::the_first_stamp_costs_no_held_lock);
    }

    #[test]
    fn a_cluster_has_the_same_indexes() {
        side_by_side(Release::V0_2, records::a_cluster_has_the_same_indexes);
    }
}
