//! Servers and proxies that are not Redis, and tools that pass for a replica.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use kit::{
    Admin, Deployment, Fault, Process, Relay, Server, Topology, is_linked, until, until_some,
};
use redis_synchronized::{Client, ErrorKind, Finding, Verdict};

use super::{TRUSTED, refused, spare_port, until_left_out};
use crate::support::*;

/// A relay to `server` that passes the reply to each `INFO` through the Lua statements in `change`.
fn changing_info(server: &Server, change: &str) -> Relay {
    let relay = Relay::to(server.port());
    let script = format!("local info = redis.call('INFO') {change} return info");
    relay.always(|it| it.is("INFO"), Fault::instead(&["EVAL", &script, "0"]));
    relay
}

/// What `doctor` finds in the check of that name.
#[track_caller]
fn finding(url: &str, check: &str) -> Finding {
    let findings = Client::builder(url).doctor("lock:");
    let found = findings.iter().find(|finding| finding.check.to_string() == check);
    found.unwrap_or_else(|| panic!("{findings:?}")).clone()
}

#[track_caller]
fn assert_is_refused_until_trusted(url: &str, remedy: &str) {
    refused(&format!("{url}?allow_eviction=true&replicas=0"), remedy);
    assert_eq!(finding(url, "exclusion").verdict, Verdict::Failed);
    assert_free(&connect(url, "trust_server=true"));
    assert_eq!(finding(&format!("{url}?trust_server=true"), "exclusion").verdict, Verdict::Warning);
}

#[test]
fn garnet_is_refused_since_nothing_shows_that_its_scripts_are_atomic() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    relay.always(|it| it.has("crdt"), Fault::Error("ERR Invalid section crdt. Try INFO HELP"));
    let script = r"return 'garnet_version:1.0.0\r\n' .. redis.call('INFO')";
    relay.always(|it| it.is("INFO"), Fault::instead(&["EVAL", script, "0"]));
    assert_is_refused_until_trusted(&relay.url(), "--lua-transaction-mode");
}

#[test]
fn an_active_active_database_is_refused_also_by_a_client_whose_name_moves_to_it() {
    let (ordinary, server) = (Server::start(), Server::start());
    let relay = Relay::to(server.port());
    let section = "# CRDT Context\r\ncrdt_config_version:1\r\ncrdt_slots:0-16383\r\n";
    relay.always(|it| it.is("INFO") && it.has("crdt"), Fault::instead(&["ECHO", section]));
    assert_is_refused_until_trusted(&relay.url(), "Active-Active");

    let name = Relay::opaque(ordinary.port());
    let client = connect(&name.url(), "restart_grace=0");
    name.retarget(relay.port());
    name.cut_all();
    assert_fails(client.mutex(KEY).wait(PROMPTLY).lock(), ErrorKind::Config, "Active-Active");
}

#[test]
fn the_replicas_of_dragonfly_confirm_each_grant_whether_it_lists_them_or_not() {
    let deployment = Deployment::start(Topology::Replicated);
    let [primary, replica, _] = deployment.servers() else { unreachable!() };
    let own = r"info = info:gsub('\nrun_id:%w+', ''):gsub('\n[%w_]*repl_[^\r]*\r', '')";
    for lines in [
        r"info = info:gsub('offset=%d+,lag=%d+', 'lag=900')",
        r"info = info:gsub('\nslave%d:[^\r]*\r', '')",
    ] {
        let relay = changing_info(primary, &format!("{own} {lines}"));
        let guard = hold(&Client::connect(&relay.url()).unwrap());
        assert_eq!(guard.watch().lease_length(), LONG);
        assert!(relay.requests().iter().any(|request| request.is("WAIT") && request.has("2")));
        assert!(token(replica).is_some());
        assert!(finding(&relay.url(), "replicas").detail.contains("2 must confirm"));
    }
}

#[test]
fn doctor_warns_of_a_server_whose_runs_cannot_be_told_apart() {
    let server = Server::start();
    let relay = changing_info(&server, r"info = info:gsub('\nrun_id:%w+', '')");
    assert_eq!(finding(&relay.url(), "stamp").verdict, Verdict::Warning);
}

/// A relay to `server` behind which `INFO` tells runs apart as Dragonfly's does, also in the stamp's script.
fn with_ids_of_dragonfly(server: &Server) -> Relay {
    let change = r"local run = redis.call('INFO', 'server'):match('run_id:(%w+)')
        info = info:gsub('\nrun_id:%w+', '\ndragonfly_version:df-v1.40.0')
        info = info:gsub('\nmaster_replid:%w+', '\nmaster_replid:' .. run)
        info = info:gsub('\nmaster_replid2:%w+\r', ''):gsub('\n[%w_]*repl_[^\r]*\r', '')";
    let script = format!(
        "local real = redis
        local redis = {{ call = real.call, error_reply = real.error_reply, pcall = function(command, word)
          local info = real.pcall(command, word)
          if command == 'INFO' then local redis = real {change} end
          return info
        end }}
        {}",
        include_str!("../../../lock/src/connection/stamp.lua")
    );
    let relay = changing_info(server, change);
    let stamp = ["EVAL", &script, "1", "redis-synchronized:~stamp:223133", "0@", "0"];
    relay.always(|it| it.is("EVAL") && it.is_for_stamp(), Fault::instead(&stamp));
    relay
}

#[test]
fn a_new_client_of_dragonfly_waits_for_the_holder_of_a_lock_that_a_promoted_replica_lacks() {
    let deployment = Deployment::start(Topology::Replicated);
    let [primary, replica, _] = deployment.servers() else { unreachable!() };
    let name = with_ids_of_dragonfly(primary);
    let client = Client::connect(&name.url()).unwrap();
    client.mutex("other").lock().unwrap().unlock().unwrap();
    assert_eq!(finding(&name.url(), "stamp").verdict, Verdict::Passed);
    deployment.cut_off(KEY);
    let held = client.mutex(KEY).lock().unwrap();

    primary.pause();
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(token(replica), None);
    let moved_name = with_ids_of_dragonfly(replica);
    let _next = Client::connect(&moved_name.url()).unwrap().mutex(KEY).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}

/// Starts `redis-cli --rdb`, or the same of the server's own package.
fn back_up(server: &Server) -> Process {
    let own = std::env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned());
    let mut command = Command::new(own.strip_suffix("server").unwrap().to_owned() + "cli");
    command.args(["-p", &server.port().to_string(), "--rdb"]).arg(server.dir().join("backup.rdb"));
    Process::spawn(command.stderr(Stdio::null()))
}

fn assert_is_trusted_in_full(client: &Client) {
    let guard = hold(client);
    assert_eq!(guard.watch().lease_length(), LONG);
    guard.unlock().unwrap();
}

#[test]
fn a_backup_is_no_replica_while_it_runs_or_afterwards() {
    let lone = Deployment::start_stock(Topology::Single, 0);
    let replicated = Deployment::start(Topology::Replicated);
    for deployment in [lone, replicated] {
        let (server, client) = (&deployment.servers()[0], deployment.client());
        assert_is_trusted_in_full(&client);
        // A stock Redis 7 makes it wait too.
        server.run(&["CONFIG", "SET", "repl-diskless-sync", "yes"]);
        server.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "4"]);
        let backup = back_up(server);
        until("the backup has begun", || server.calls("sync") == 1);
        throughout(TTL * 3, || assert_is_trusted_in_full(&client));
        assert!(backup.finish().success());
        assert_eq!(server.info("repl_backlog_active").as_deref(), Some("1"));
        throughout(TTL * 3, || assert_is_trusted_in_full(&client));
        assert_is_trusted_in_full(&deployment.client());
        assert_eq!(finding(&deployment.url(), "replicas").verdict, Verdict::Passed);
    }
}

#[test]
fn a_backup_does_not_hide_a_replica_that_has_gone() {
    let deployment = Deployment::start(Topology::Replicated);
    deployment.servers()[1..].iter().for_each(Server::stop);
    assert!(back_up(&deployment.servers()[0]).finish().success());
    assert!(hold(&deployment.client()).remaining() <= TRUSTED);
}

/// Only Valkey has the setting, so `scripts/test-versions` shows this.
#[test]
fn a_replica_that_has_synced_over_two_channels_counts_once() {
    let [primary, replica] = [(); 2].map(|()| Server::start());
    for server in [&primary, &replica] {
        let setting = ["CONFIG", "SET", "dual-channel-replication-enabled", "yes"];
        let _not_valkey = server.try_query::<String>(&setting);
        server.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    }
    // The snapshot takes longer than a client goes without counting.
    primary.run(&["EVAL", "for key = 1, 30 do redis.call('SET', key, '') end", "0"]);
    primary.run(&["CONFIG", "SET", "rdb-key-save-delay", "100000"]);
    let held = hold(&primary.client());
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    until_left_out(&held);
    until("it has synced", || is_linked(&replica));
    until("it is trusted in full", || held.check().is_ok_and(|()| held.remaining() > TRUSTED));
}

/// `scripts/test-versions` also runs this on Kvrocks, which refuses to wait for no replica.
#[test]
fn doctor_passes_a_replica_that_confirms_each_grant() {
    let [primary, replica] = [(); 2].map(|()| Server::start());
    let _only_redis =
        primary.try_query::<String>(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    replica.run(&["SLAVEOF", "127.0.0.1", &primary.port().to_string()]);
    until("it has synced", || is_linked(&replica));
    // Until it has acknowledged a write, a new client takes it to be catching up.
    primary.run(&["SET", "data", ""]);
    until("it is in step", || primary.info("slave0").is_some_and(|it| !it.contains(",offset=0,")));
    let relay = Relay::to(primary.port());
    let is_for_none = |it: &kit::Request| it.is("WAIT") && it.words[1] == "0";
    relay.always(is_for_none, Fault::Error("ERR numreplicas should be a positive integer"));
    let url = relay.url() + "?restart_grace=0";
    until("it passes", || finding(&url, "replicas").verdict == Verdict::Passed);
    // Kvrocks now and then takes over half a second to send a write, and the grant then rests on a proof.
    let client = Client::connect(&url).unwrap();
    let _held = until_some("a grant is trusted in full", || {
        Some(hold(&client)).filter(|held| held.watch().lease_length() == LONG)
    });
    assert_eq!(token(&replica), token(&primary));
}

#[test]
fn twemproxy_is_refused_by_name() {
    let (server, [own, statistics]) = (Server::start(), [(); 2].map(|()| spare_port()));
    let (file, port) = (server.dir().join("nutcracker.yml"), own.port());
    let pool = format!(
        "locks:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{}:1\n",
        server.port()
    );
    for login in ["", "  redis_auth: secret\n"] {
        fs::write(&file, pool.clone() + login).unwrap();
        let mut command = Command::new("nutcracker");
        command.arg("-c").arg(&file).args(["-a", "127.0.0.1", "-o", "/dev/null"]);
        let _proxy = Process::spawn(command.args(["-s", &statistics.port().to_string()]));
        until_some("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        refused(&if login.is_empty() { own.url() } else { url_as(&own, ":secret") }, "twemproxy");
    }
}

#[test]
fn envoy_is_refused_by_name() {
    let server = Server::start();
    for [info, hello] in [
        ["ERR unknown command 'INFO', with args beginning with: ", "ERR unknown command 'HELLO'"],
        ["unsupported command 'INFO'", "unsupported command 'HELLO'"],
    ] {
        let relay = Relay::to(server.port());
        relay.always(|it| it.is("INFO"), Fault::Error(info));
        relay.always(|it| it.is("HELLO"), Fault::Error(hello));
        refused(&relay.url(), "Envoy");
    }
}

#[test]
fn a_server_whose_paths_are_not_utf_8_works() {
    let server = Server::start();
    let folder = server.dir().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    let (own, file) = (spare_port(), folder.join("redis.conf"));
    fs::write(&file, format!("bind 127.0.0.1\nport {}\nsave ''\n", own.port())).unwrap();
    let program = std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into());
    let _running = Process::spawn(Command::new(program).arg(&file).current_dir(&folder));
    until("it answers", || own.try_query::<String>(&["PING"]).is_ok());
    assert_free(&connect(&own.url(), "restart_grace=0"));
}

#[test]
fn sentinels_without_myid_are_told_apart_by_their_runs() {
    let deployment = Deployment::start(Topology::Sentinel);
    let relays = Vec::from_iter(deployment.ports().into_iter().map(Relay::to));
    for relay in &relays {
        relay.always(|it| it.has("myid"), Fault::Error("ERR Unknown sentinel subcommand 'myid'"));
    }
    let url = |relays: [&Relay; 3]| deployment.url_through(&relays.map(Relay::port), "");
    deployment.cut_off(KEY);
    let client = Client::connect(&url([&relays[0], &relays[1], &relays[2]])).unwrap();
    assert!(hold(&client).remaining() <= TRUSTED);

    // One sentinel at two addresses is no majority.
    let again = Relay::to(relays[0].port());
    deployment.sentinels()[1..].iter().for_each(Server::stop);
    let client = Client::connect(&url([&relays[0], &again, &relays[2]])).unwrap();
    assert_kind(client.mutex("new").try_lock_for(TTL), ErrorKind::Unavailable);
}

#[test]
fn a_reset_of_the_sentinels_after_a_failover_pauses_no_new_client() {
    let deployment = Deployment::start(Topology::Sentinel);
    deployment.fail_over(KEY);
    deployment.heal();
    let client = deployment.client();
    drop(client.mutex(KEY).lock().unwrap());
    until("the end of the pause is noted", || {
        !deployment.primary_of(KEY).query::<Vec<String>>(&["KEYS", "*~epoch*"]).is_empty()
    });
    for sentinel in deployment.sentinels() {
        sentinel.run(&["SENTINEL", "RESET", Deployment::SERVICE]);
    }
    // A sentinel that has been reset must hear from the primary again.
    let mutex = deployment.client().mutex(KEY);
    mutex.try_lock_for(ms(2500)).unwrap().unwrap().unlock().unwrap();

    // The next primary has a copy of the note, which says nothing of its own promotion.
    deployment.heal();
    deployment.fail_over(KEY);
    assert_fails(deployment.client().mutex(KEY).try_lock(), ErrorKind::Unavailable, "promoted");
}
