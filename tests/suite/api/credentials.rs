//! Passwords, tokens and certificates that change while a client runs.

use std::fs;
use std::time::Duration;

use kit::{Admin, Certificates, Deployment, Server, Topology, until};
use redis_synchronized::{Client, ErrorKind, OwnedGuard};

use crate::support::*;

pub(super) const SECRET: &str = "hunter2";
/// Often renewed, and long enough to ride out a login that fails.
const RENEWED: Duration = Duration::from_secs(3);

/// Makes `password` the only one of `user`. Connections that are open stay so.
pub(super) fn set_password(server: &Server, user: &str, password: &str) {
    let password = format!(">{password}");
    server.run(&["ACL", "SETUSER", user, "on", "resetpass", &password, "~*", "&*", "+@all"]);
}

pub(super) fn cut_connections(server: &Server) {
    assert!(server.query::<u32>(&["CLIENT", "KILL", "USER", "app"]) > 0);
}

pub(super) fn hold_renewed(client: &Client) -> OwnedGuard {
    client.mutex(KEY).ttl(RENEWED).lock_owned().unwrap()
}

/// Waits for two renewals, since one may have been answered before the call.
#[track_caller]
pub(super) fn assert_renewed(client: &Client, guard: &OwnedGuard) {
    let goal = client.stats().renewals + 2;
    until("it is renewed or lost", || client.stats().renewals >= goal || !guard.is_held());
    guard.check().unwrap();
}

#[test]
fn a_lock_is_held_through_three_new_passwords_and_a_new_certificate() {
    let deployment = Deployment::start(Topology::MutualTls);
    let (server, own) = (&deployment.servers()[0], deployment.certificates());
    let file = server.dir().join("password");
    let rotate = |password: &str, line_end: &str| {
        set_password(server, "app", password);
        fs::write(&file, format!("{password}{line_end}")).unwrap();
    };
    rotate("first", "");
    let url = deployment.url_with(&format!("user=app&password_file={}", file.display()));
    let (client, other) = (Client::connect(&url).unwrap(), Client::connect(&url).unwrap());
    let guard = hold_renewed(&client);
    let waiter = wait_for(other.mutex(KEY));
    until_queued(&client, 1);

    for (password, line_end) in [("second", "\n"), ("th ird+%41", "\r\n"), ("fourth", "\r")] {
        rotate(password, line_end);
        cut_connections(server);
        assert_renewed(&client, &guard);
    }

    // Halfway through the renewal, the key is not the certificate's, and the CA is cut short.
    let new = Certificates::make(&server.dir().join("new"), "127.0.0.1");
    fs::copy(&new.cert, &own.cert).unwrap();
    cut_connections(server);
    assert_renewed(&client, &guard);
    fs::write(&own.ca, &fs::read(&new.ca).unwrap()[..100]).unwrap();
    cut_connections(server);
    assert_renewed(&client, &guard);

    fs::copy(&new.key, &own.key).unwrap();
    fs::copy(&new.ca, &own.ca).unwrap();
    new.install(server);
    cut_connections(server);
    assert_renewed(&client, &guard);

    assert!(!waiter.is_finished());
    guard.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

#[test]
fn a_password_file_that_is_late_or_half_written_ends_no_wait() {
    let server = Server::start();
    let file = server.dir().join("password");
    set_password(&server, "app", "first");
    fs::write(&file, "first").unwrap();
    let client = connect(&server.url(), &format!("user=app&password_file={}", file.display()));
    fs::write(&file, "").unwrap();
    cut_connections(&server);
    assert_free(&client);

    set_password(&server, "app", SECRET);
    cut_connections(&server);
    let waiter = wait_for(client.mutex(KEY));
    assert_fails(
        client.mutex("other").try_lock(),
        ErrorKind::Unavailable,
        "password_file is empty",
    );
    fs::write(&file, SECRET).unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

#[test]
fn a_bad_password_file_says_what_is_wrong_and_shows_no_secret() {
    let server = Server::start_with(["--requirepass", "right"]);
    let write = |name: &str, content: &[u8]| {
        fs::write(server.dir().join(name), content).unwrap();
        server.dir().join(name)
    };
    for (path, phrase) in [
        (write("wrong", SECRET.as_bytes()), "password_file"),
        (write("empty", b"\r\n"), "is empty"),
        (write("lines", format!("{SECRET}\n{SECRET}\n").as_bytes()), "more than one line"),
        (write("binary", b"\xff\xfeh\0"), "UTF-8"),
        (write("huge", &[b'x'; 100_000]), "bytes"),
        (server.dir().join(SECRET), "no such file"),
        (server.dir().to_owned(), "not a regular file"),
    ] {
        let builder =
            Client::builder(&format!("{}?password_file={}", server.url(), path.display()));
        let error = assert_fails(builder.clone().connect(), ErrorKind::Config, phrase);
        let shown = format!("{:?}", (error, &builder, builder.clone().doctor("")));
        assert!(!shown.contains(SECRET), "{shown}");
    }
    let both = url_as(&server, ":right") + "?password_file=x";
    assert_fails(Client::connect(&both), ErrorKind::Config, "not both");
    let marked = write("marked", "\u{feff}right \r\n \r\n".as_bytes());
    assert_free(&connect(&server.url(), &format!("password_file={}", marked.display())));
}

#[test]
fn the_sentinels_have_a_password_file_of_their_own() {
    let deployment = Deployment::start(Topology::Sentinel);
    deployment.sentinels().iter().for_each(|sentinel| set_password(sentinel, "app", SECRET));
    let file = deployment.servers()[0].dir().join("password");
    let url = deployment
        .url_with(&format!("sentinel_user=app&sentinel_password_file={}", file.display()));
    fs::write(&file, "wrong").unwrap();
    assert_fails(Client::connect(&url), ErrorKind::Config, "sentinel_password_file");
    fs::write(&file, SECRET).unwrap();
    assert_free(&Client::connect(&url).unwrap());
}
