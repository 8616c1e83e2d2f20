//! A `REDIS_URL` that was written for another client.

use kit::{Admin, Deployment, Server, Topology};
use redis_synchronized::{Client, ErrorKind};

use crate::support::*;

/// `url` leads to the same locks as `ours`.
#[track_caller]
fn assert_same(url: &str, ours: &str) {
    let client = Client::connect(url).unwrap_or_else(|error| panic!("{url}: {error}"));
    let guard = hold(&client);
    assert_taken(&Client::connect(ours).unwrap());
    guard.unlock().unwrap();
}

/// Adds the user `app`, whose password is `ab+cd`.
fn add_user(server: &Server) {
    server.run(&["ACL", "SETUSER", "app", "on", ">ab+cd", "~*", "&*", "+@all"]);
}

#[test]
fn parameters_that_only_tune_another_client_are_ignored() {
    let server = Server::start();
    for query in [
        "protocol=resp3",
        "ssl_cert_reqs=none",
        "socket_timeout=5&socket_connect_timeout=2&retry_on_timeout=True&health_check_interval=30",
        "decode_responses=True&max_connections=50&client_name=web&encoding=utf-8",
        "family=0&maxRetriesPerRequest=3&enableReadyCheck=false&keyPrefix=app:&connectTimeout=10000",
        "dial_timeout=3&read_timeout=6s&max_retries=2&pool_size=10&min_idle_conns=1&protocol=3",
        " Protocol = 3 & &\r",
    ] {
        assert_same(&format!("{}?{query}", server.url()), &server.url());
    }
}

#[test]
fn a_login_and_a_database_are_honoured_in_each_spelling() {
    let server = Server::start_with(["--unixsocket", "lock.sock"]);
    add_user(&server);
    let (tcp, path) = (server.url(), server.dir().join("lock.sock").display().to_string());
    for url in [
        format!("{tcp}?username=app&password=ab+cd&db=2"),
        format!("{tcp}/2?user=app&pass=ab%2Bcd"),
        url_as(&server, "app:ab+cd") + "/2?password=",
        format!("unix:{path}?db=2"),
        format!("UNIX://app:ab+cd@{path}?db=2\r"),
        format!("redis+unix:{path}?db=2&user=app&pass=ab+cd"),
        format!("redis+socket://{path}?virtual_host=2"),
        format!("{path}?db=2"),
    ] {
        assert_same(&url, &format!("{tcp}/2"));
    }
    assert_fails(Client::connect(&format!("unix://app:no@{path}")), ErrorKind::Config, "WRONGPASS");
}

/// Clients of two releases that read one URL must lock the same keys.
#[test]
fn a_plus_in_a_prefix_or_a_time_is_a_space() {
    let server = Server::start();
    let _guard = hold(&connect(&server.url(), "prefix=a+b%2B&max_outage=1m+30s"));
    assert_eq!(server.keys(), [format!("a b+{KEY}")]);
}

#[test]
fn sentinels_are_named_as_fred_and_go_redis_do() {
    let deployment = Deployment::start(Topology::Sentinel);
    deployment.sentinels().iter().for_each(add_user);
    let [a, b, c] = [0, 1, 2].map(|index| format!("127.0.0.1:{}", deployment.ports()[index]));
    for url in [
        format!(
            "redis-sentinel://{a}/1?sentinelServiceName=locks&node={b}&node={c}\
             &sentinelUsername=app&sentinelPassword=ab+cd"
        ),
        format!("redis://app:ab+cd@{a}/1?master_name=locks&addr={b}&addr={c}"),
    ] {
        assert_same(&url, &(deployment.url() + "/1"));
    }
}

#[test]
fn a_cluster_is_named_as_fred_and_go_redis_do() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    let (closed, node) = (Server::start(), deployment.ports()[0]);
    closed.stop();
    for (scheme, name) in [("redis-cluster", "node"), ("redis", "addr")] {
        let url = format!("{scheme}://127.0.0.1:{}?{name}=127.0.0.1:{node}", closed.port());
        assert_same(&url, &deployment.url());
    }
}

#[test]
fn tls_is_set_up_as_redis_py_does() {
    let deployment = Deployment::start(Topology::MutualTls);
    let (own, port) = (deployment.certificates(), deployment.ports()[0]);
    let [ca, cert, key] = [&own.ca, &own.cert, &own.key].map(|path| path.display());
    let query =
        format!("ssl_cert_reqs=required&ssl_ca_certs={ca}&ssl_certfile={cert}&ssl_keyfile={key}");
    assert_same(&format!("rediss://127.0.0.1:{port}?{query}"), &deployment.url());
    assert_same(&format!("redis://127.0.0.1:{port}?ssl=True&{query}"), &deployment.url());
}

#[test]
fn what_is_misspelt_or_cannot_be_honoured_is_an_error() {
    let server = Server::start();
    let url = server.url();
    let secure = url.replace("redis:", "rediss:");
    for (url, phrase) in [
        (format!("{url}?prefx=a"), "did you mean prefix?"),
        (format!("{url}?timout=1"), "did you mean timeout?"),
        (format!("{url}?Restart-Grase=0"), "did you mean restart_grace?"),
        (format!("{url}?passwrd=hunter2"), "did you mean password?"),
        (format!("{url}?pasword:hunter2"), "did you mean password?"),
        (format!("{url}?password_fle=a"), "did you mean password_file?"),
        (format!("{url}?colour=red"), "the parameters are"),
        (format!("{url}?ssl_cert_reqs=required"), "rediss://"),
        (format!("{secure}?ssl=false"), "rediss://"),
        (format!("{secure}?ssl_cert_reqs=nope"), "none, optional or required"),
        (format!("{secure}?ssl_ca_path=/etc/ssl"), "tls_ca"),
        (format!("{secure}?ssl_password=hunter2"), "encrypted"),
        (format!("{secure}#insecur"), "#insecure"),
        (format!("{url},{url}"), "several URLs"),
        (url.replace("redis:", "sentinel:"), "no primary name"),
    ] {
        let error = assert_fails(Client::connect(&url), ErrorKind::Config, phrase);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
