//! `run --weight`.

use kit::Server;

use crate::support::{BINARY, Wrapper, typed};

#[test]
fn a_job_takes_as_many_permits_as_it_weighs() {
    let server = Server::start();
    let url = server.url();
    let heavy = Wrapper::start(&url, "--permits 16 --weight 12", "echo in; read _");
    heavy.process.reply();
    typed(&url, "run -n --permits 16 --weight 5 job -- true").failed(75, "busy");
    assert_eq!(typed(&url, "run -n --permits 16 --weight 4 job -- echo ran").ok(), "ran\n");
}

#[test]
fn a_weight_that_could_never_be_served_is_refused() {
    let server = Server::start();
    for (options, cause) in [
        ("--permits 3 --weight 4", "from 1 to the number of permits, 3"),
        ("--permits 3 --weight 0", "whole number"),
        ("--permits 3 --weight 1.5", "whole number"),
        ("--weight 2", "needs --permits"),
        ("-s --weight 2", "needs --permits"),
    ] {
        typed(&server.url(), &format!("run {options} job -- true")).failed(64, cause);
    }
}

#[test]
fn a_run_that_would_wait_for_the_permits_of_its_outer_run_is_refused() {
    let server = Server::start();
    let nested = |outer: u32, inner: u32| {
        let run = |weight| format!("run --permits 3 --weight {weight} job --");
        Wrapper::typed(&server.url(), &format!("{} {BINARY} {} true", run(outer), run(inner)))
    };
    nested(2, 2).wait().failed(64, "that started this one");
    nested(1, 3).wait().failed(64, "that started this one");
    nested(2, 1).wait().ok();
}
