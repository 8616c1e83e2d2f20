//! Each file in `mistakes/` makes one kind of mistake, and each instance gets one error.
//! After a change of wording, `TRYBUILD=overwrite` records the new messages.

#[test]
fn each_mistake_gets_one_error_that_says_what_to_write() {
    trybuild::TestCases::new().compile_fail("mistakes/*.rs");
}
