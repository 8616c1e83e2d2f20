//! `--password-file`.

use std::fs;

use kit::{Admin, Server, until};

use crate::support::*;

fn set_password(server: &Server, password: &str) -> String {
    let rule = format!(">{password}");
    server.run(&["ACL", "SETUSER", "app", "on", "resetpass", &rule, "~*", "&*", "+@all"]);
    let file = server.dir().join("password");
    fs::write(&file, format!("{password}\r\n")).unwrap();
    file.display().to_string()
}

#[test]
fn a_job_keeps_its_lock_when_the_password_in_the_file_changes() {
    let server = Server::start();
    let (file, url) = (set_password(&server, "first"), server.url().replace("://", "://app:old@"));
    let job = Wrapper::start(&url, &format!("--ttl 3 --password-file {file}"), "echo $$; read _");
    job.pids(1);
    set_password(&server, "second");
    server.run(&["CLIENT", "KILL", "USER", "app"]);
    let mut left = server.pttl("job");
    until("the lock is renewed", || std::mem::replace(&mut left, server.pttl("job")) < left);
    job.process.send("");
    job.wait().ok();
}

#[test]
fn a_wrong_password_in_the_file_is_not_shown() {
    let server = Server::start();
    let file = set_password(&server, "hunter2");
    let url = server.url().replace("://", "://other@");
    for line in ["doctor", "status job", "run -v job -- true"] {
        let done = typed(&url, &format!("--password-file {file} {line}"));
        let shown = format!("{done:?}");
        assert!(done.status != 0 && shown.contains("password_file"), "{shown}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
