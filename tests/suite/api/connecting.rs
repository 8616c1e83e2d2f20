//! The ways to reach a server, and that none of them shows a password.

use kit::{Admin, Deployment, Server, Topology};
use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use redis_synchronized::{Client, ClientBuilder, ErrorKind};

use crate::support::*;

const PASSWORD: &str = "hunter2";

/// Waiting opens every kind of connection: the pool's, the subscriber's and the renewer's.
fn assert_works(server: &Server, url: &str) {
    let (holder, client) = (Client::connect(url).unwrap(), Client::connect(url).unwrap());
    let guard = hold(&holder);
    let waiter = wait_for(client.mutex(KEY).ttl(TTL));
    kit::until("it has subscribed", || {
        !server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).is_empty()
    });
    guard.unlock().unwrap();
    let guard = outcome(waiter).unwrap();
    kit::until("it is renewed", || client.stats().renewals > 0);
    guard.unlock().unwrap();
}

fn add_user(server: &Server, password: &str) {
    server.run(&["ACL", "SETUSER", "app", "on", &format!(">{password}"), "~*", "&*", "+@all"]);
}

#[test]
fn a_url_may_be_typed_carelessly() {
    let server = Server::start();
    let url = format!(" Valkey://LocalHost:{}/?Max-Outage=1m 30s\r\n", server.port());
    assert_works(&server, &url);
}

#[test]
fn a_unix_socket_takes_a_user_and_a_database() {
    let server = Server::start_with(["--unixsocket", "lock.sock"]);
    add_user(&server, PASSWORD);
    let url = format!("unix://{}/lock.sock?user=app&pass={PASSWORD}&db=2", server.dir().display());
    assert_works(&server, &url);
    let _guard = hold(&Client::connect(&url).unwrap());
    assert_taken(&Client::connect(&format!("{}/2", server.url())).unwrap());
}

#[test]
fn an_acl_user_may_have_any_password() {
    let server = Server::start();
    add_user(&server, "p@ss/w?rd#:, é");
    assert_works(&server, &url_as(&server, "app:p%40ss%2Fw%3Frd%23:,%20é"));
}

#[test]
fn the_builder_takes_a_login_and_tls_settings_as_they_are() {
    let deployment = Deployment::start(Topology::MutualTls);
    let (own, password) = (deployment.certificates(), "p@ss/w?rd#%41+");
    add_user(&deployment.servers()[0], password);
    let builder =
        Client::builder(&format!("rediss://other:wrong@localhost:{}", deployment.ports()[0]))
            .user("app")
            .password(password)
            .tls_cert(&own.cert)
            .tls_key(&own.key);
    assert_free(&builder.clone().tls_ca(&own.ca).tls_name("127.0.0.1").connect().unwrap());
    assert_free(&builder.clone().tls_insecure(true).connect().unwrap());

    let key = std::fs::read_to_string(&own.key).unwrap();
    let error = assert_fails(builder.tls_key(&key).connect(), ErrorKind::Config, "not its content");
    assert!(!error.to_string().contains(key.lines().nth(1).unwrap()), "{error}");
}

#[test]
fn the_settings_of_the_redis_crate_make_a_builder() {
    let deployment = Deployment::start(Topology::Tls);
    let (server, port) = (&deployment.servers()[0], deployment.ports()[0]);
    add_user(server, "p@ss");
    let login = RedisConnectionInfo::default().set_username("app").set_password("p@ss").set_db(2);
    let connect = |address: ConnectionAddr, login: &RedisConnectionInfo| {
        let info = address.into_connection_info().unwrap().set_redis_settings(login.clone());
        ClientBuilder::from(info).connect()
    };
    let plain = || ConnectionAddr::Tcp("127.0.0.1".into(), server.port());
    let tls = |insecure| ConnectionAddr::TcpTls {
        host: "127.0.0.1".into(),
        port,
        insecure,
        tls_params: None,
    };

    let _guard = hold(&connect(plain(), &login).unwrap());
    assert_taken(&Client::connect(&format!("{}/2", server.url())).unwrap());
    assert_taken(&connect(tls(true), &login).unwrap());
    assert_fails(connect(tls(false), &login), ErrorKind::Config, "certificate");
    assert_fails(
        connect(plain(), &login.clone().set_password("no")),
        ErrorKind::Config,
        "WRONGPASS",
    );
    assert_fails(connect(plain(), &login.set_db(-1)), ErrorKind::Config, "database number");
}

#[test]
fn databases_and_prefixes_keep_locks_apart() {
    let server = Server::start();
    let urls = ["", "/1", "?prefix=shop:", "/1?prefix=shop:"].map(|rest| server.url() + rest);
    let _guards = urls.each_ref().map(|url| hold(&Client::connect(url).unwrap()));
    urls.iter().for_each(|url| assert_taken(&Client::connect(url).unwrap()));
    assert_eq!(server.keys(), [KEY, "shop:lock:a"]);

    let client = Client::builder(&server.url()).prefix("shop:").connect().unwrap();
    let error = client.mutex(KEY).wait(ms(0)).lock().unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Busy, Some(KEY)));
}

#[test]
fn a_wrong_or_missing_password_is_refused_at_once_and_never_shown() {
    let (open, closed) = (Server::start(), Server::start_with(["--requirepass", "right"]));
    let no_auth = Server::start_with(["--rename-command", "AUTH", ""]);
    assert_free(&Client::connect(&url_as(&closed, ":right")).unwrap());
    let cases = [
        (closed.url(), "password"),
        (url_as(&closed, &format!(":{PASSWORD}")), "password"),
        (url_as(&closed, &format!("nobody:{PASSWORD}")), "password"),
        (url_as(&open, &format!(":{PASSWORD}")), "password"),
        (url_as(&no_auth, &format!(":{PASSWORD}")), "unknown command"),
    ];
    for (url, phrase) in cases {
        let result = within(SLACK, || Client::connect(&url));
        let error = assert_fails(result, ErrorKind::Config, phrase);
        assert!(!format!("{error:?}").contains(PASSWORD), "{error:?}");
    }
}

#[test]
fn a_password_that_changes_ends_an_endless_wait_at_once() {
    let server = Server::start();
    add_user(&server, PASSWORD);
    let client = Client::connect(&url_as(&server, &format!("app:{PASSWORD}"))).unwrap();
    server.run(&["ACL", "SETUSER", "app", "resetpass", ">other"]);
    server.run(&["CLIENT", "KILL", "USER", "app"]);
    assert_fails(outcome(wait_for(client.mutex(KEY))), ErrorKind::Config, "password");
}

#[test]
fn no_debug_output_shows_the_password() {
    let server = Server::start();
    add_user(&server, PASSWORD);
    let builder = Client::builder(&url_as(&server, &format!("app:{PASSWORD}")));
    let client = builder.clone().connect().unwrap();
    let locks = (client.mutex(KEY), client.rwlock(KEY), client.semaphore(KEY, 2));
    let guard = locks.0.lock().unwrap();
    let views = (guard.watch(), client.status(KEY), client.list(""), token(&server));
    server.stop();
    let failures = (client.status(KEY), builder.clone().connect());
    let shown = format!("{:?}", (builder, client, locks, guard, views, failures));
    assert!(shown.contains(KEY) && !shown.contains(PASSWORD), "{shown}");
}
