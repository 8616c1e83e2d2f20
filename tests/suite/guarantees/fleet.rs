//! A small case of each way in which many clients could overload Redis. `scripts/fleet` has the large ones.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{iter, mem, thread};

use kit::{
    Admin, CacheLoad, Deployment, Fault, Relay, Server, Service, StandIn, Topology, WAIT_LIMIT,
    Wait, Worker, is_linked, until,
};
use redis::Connection;
use redis_synchronized::Client;

use crate::support::{KEY, LONG, TTL, assert_free, cache, connect, hold, is, ms, until_status};

/// How many connections a server has but for those of replicas and sentinels, and for the one that asks.
fn other_connections(asker: &mut Connection) -> usize {
    let list: String = redis::cmd("CLIENT").arg(&["LIST", "TYPE", "normal"]).query(asker).unwrap();
    list.lines().filter(|line| !line.contains("name=sentinel-")).count() - 1
}

#[track_caller]
fn assert_hangs_up(mut is_connected: impl FnMut() -> bool) {
    Wait::up_to(Duration::from_secs(60) + WAIT_LIMIT).until("it hangs up", || !is_connected());
    // Anything that it sent would need a connection. This outlasts its timers.
    assert!(!Wait::up_to(Duration::from_secs(6)).comes_true(is_connected));
}

/// A client has a lock and goes idle. Then `event` befalls the servers, and it must find its way.
fn goes_idle(topology: Topology, event: impl FnOnce(&Deployment)) {
    let deployment = Deployment::start_with(topology, &CacheLoad::server_args("volatile-lru"));
    let client = deployment.client();
    assert_free(&client);
    // The same connections ask throughout. One that was closed could live on in another test's child until
    // that has started its program, and would pass for the client's.
    let servers = deployment.servers().iter().chain(deployment.sentinels());
    let mut askers = Vec::from_iter(servers.map(|server| server.connect().unwrap()));
    assert_hangs_up(|| askers.iter_mut().any(|asker| other_connections(asker) > 0));

    event(&deployment);
    let rival = deployment.client();
    drop(rival.mutex(KEY).lock().unwrap());
    // It has no pause of its own left to make.
    let _held = client.mutex(KEY).ttl(LONG).try_lock().unwrap().unwrap();
    assert!(rival.mutex(KEY).try_lock().unwrap().is_none());
}

#[test]
fn an_idle_client_sends_nothing_and_its_next_lock_finds_the_servers_as_they_are_then() {
    let restart = |deployment: &Deployment| {
        let server = &deployment.servers()[0];
        server.restart();
        let age = || server.info("uptime_in_seconds").and_then(|age| age.parse().ok());
        until("the pause after its start is over", || age() > Some(3));
    };
    let fail_over = |deployment: &Deployment| deployment.fail_over(KEY);
    thread::scope(|scope| {
        scope.spawn(|| goes_idle(Topology::Single, restart));
        scope.spawn(|| goes_idle(Topology::Quorum(3), |it| it.servers()[0].stop()));
        scope.spawn(|| goes_idle(Topology::Sentinel, fail_over));
        scope.spawn(|| goes_idle(Topology::Cluster, fail_over));
        scope.spawn(|| {
            let billed = StandIn::start(Service::Upstash);
            let client = Client::connect(&billed.url()).unwrap();
            assert_free(&client);
            assert_hangs_up(|| billed.open_connections() > 0);
            assert_free(&client);
        });
    });
}

#[test]
fn clients_that_start_together_sweep_each_dead_lock_once() {
    const DEAD: usize = 500;
    let server = cache();
    let (dead, relay) = (Worker::start(&server.url()), Relay::to(server.port()));
    (0..DEAD).for_each(|key| dead.ok(&format!("try dead:{key} ttl=2s")));
    dead.kill();
    until("the locks run out", || server.query::<Vec<String>>(&["KEYS", "dead:???"]).is_empty());

    // Each client has its first page before any has deleted a key.
    relay.delay(ms(50));
    let _clients: Vec<_> = thread::scope(|scope| {
        let connecting = [(); 20].map(|()| scope.spawn(|| connect(&relay.url(), "")));
        connecting.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    until("all is swept", || server.keys().is_empty());
    let sweeps = relay.requests().iter().filter(|request| request.has("record")).count();
    assert!((DEAD..=2 * DEAD).contains(&sweeps), "{sweeps}");
}

#[test]
fn the_weights_are_not_counted_anew_for_each_poll_after_a_holder_has_died() {
    let server = Server::start();
    let permits = |weight| server.client().semaphore(KEY, 100).weight(weight).fair(true);
    let (lasting, client) = (permits(2).ttl(TTL), server.client());
    let _held = [(); 49].map(|()| lasting.acquire_owned().unwrap());
    mem::forget(permits(2).max_hold(TTL).acquire_owned().unwrap());
    until_status(&client, KEY, |status| status.holders.len() == 49);
    until("the marker is true", || {
        server.query::<String>(&["GET", KEY]) == "rs1 :p100:49:49 group"
    });

    let (heavy, before) = (permits(3), server.calls("zrangebyscore"));
    (0..20).for_each(|_| assert!(heavy.try_acquire().unwrap().is_none()));
    // Each refusal looks up one holder to name.
    assert!(server.calls("zrangebyscore") - before <= 20);
    assert!(lasting.try_acquire().unwrap().is_some());
}

#[test]
fn fences_on_a_cache_may_be_evicted_and_still_rise_when_the_clock_is_behind() {
    let server = cache();
    let client = server.client();
    let fence = |key: &str| client.mutex(key).lock().unwrap().fence().unwrap();
    let last = (0..100).map(|order| fence(&format!("order:{order}"))).max().unwrap();
    let (lasting, evictable): (Vec<_>, Vec<_>) =
        server.keys().into_iter().partition(|key| server.pttl(key) == -1);
    let ([index], 100) = (&lasting[..], evictable.len()) else { panic!("{lasting:?}") };
    assert_eq!(server.query::<f64>(&["ZSCORE", index, "fence"]), last as f64);

    // As if the clock had been a minute ahead.
    let ahead = last + 60_000_000;
    server.run(&["ZADD", index, &ahead.to_string(), "fence"]);
    evictable.iter().for_each(|key| server.run(&["DEL", key]));
    assert_eq!([(); 2].map(|()| fence("order:99")), [ahead + 1, ahead + 2]);

    // A new key's fence can be ahead of the clock with no step too, when one call makes many.
    assert_eq!(fence("order:100"), ahead + 2);
    let helper = server.keys().into_iter().find(|key| key.starts_with("order:100:~fence"));
    assert!(server.pttl(&helper.unwrap()) > 0, "it cannot be evicted");
}

#[test]
fn a_renewal_waits_out_a_stall_on_the_connection_that_it_has() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let client = connect(&relay.url(), "timeout=1s");
    let _held = client.mutex(KEY).lock().unwrap();
    // The first renewal opens that connection.
    until("it is renewed", || client.stats().renewals == 1);
    let stall = relay.once(is::renewal, Fault::Delay(ms(1500)));
    until("it is renewed again", || client.stats().renewals == 2);
    assert_eq!((stall.hits(), client.stats().failed_renewals), (1, 0));
}

#[test]
fn holders_over_tls_keep_their_connections_for_calls_and_renewals_through_a_stall() {
    const HOLDERS: usize = 10;
    let (deployment, replica) = (Deployment::start(Topology::Tls), Server::start());
    let primary = &deployment.servers()[0];
    primary.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    until("it has a replica", || is_linked(&replica));
    let clients = [(); HOLDERS].map(|()| deployment.client());
    let lock =
        |(key, client): (usize, &Client)| client.mutex(key.to_string()).lock_owned().unwrap();
    let guards: Vec<_> = clients.iter().enumerate().map(lock).collect();
    let until_renewed = || {
        let before = clients.each_ref().map(|client| client.stats().renewals);
        let is_renewed = |(client, before): (&Client, u64)| client.stats().renewals > before;
        until("all are renewed", || iter::zip(&clients, before).all(is_renewed));
    };
    let ids = || {
        let list: String = primary.query(&["CLIENT", "LIST", "TYPE", "normal"]);
        HashSet::from_iter(list.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())))
    };
    // The first renewal has a connection dialed in the background, which is open by the second.
    until_renewed();
    until_renewed();
    let before: HashSet<String> = ids();
    primary.pause();
    thread::sleep(Duration::from_secs(4));
    primary.resume();
    until_renewed();
    assert!(ids().intersection(&before).count() >= 2 * HOLDERS);
    assert!(guards.iter().all(|guard| guard.is_held()));
}

/// Passes on what comes `from` one socket, and sends the first piece of it to `first`.
fn forward(mut from: &TcpStream, mut to: &TcpStream, first: &Sender<Vec<u8>>) {
    let (mut piece, mut first) = ([0; 16_384], Some(first));
    while let Ok(length @ 1..) = from.read(&mut piece) {
        first.take().inspect(|first| drop(first.send(piece[..length].to_vec())));
        let _closed = to.write_all(&piece[..length]);
    }
}

#[test]
fn a_later_tls_connection_resumes_its_session_with_the_cheapest_key_exchange() {
    // Extensions of a ServerHello, by RFC 8446.
    const X25519_KEY_SHARE: [u8; 6] = [0, 51, 0, 36, 0, 29];
    const SESSION_ACCEPTED: [u8; 6] = [0, 41, 0, 2, 0, 0];
    let deployment = Deployment::start(Topology::Tls);
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), deployment.ports()[0]);
    let url = deployment.url_through(&[listener.local_addr().unwrap().port()], "");
    let (hello, hellos) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let (server, hello) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), hello.clone());
            let [from, to] = [&client, &server].map(|socket| socket.try_clone().unwrap());
            thread::spawn(move || forward(&from, &to, &mpsc::channel().0));
            thread::spawn(move || forward(&server, &client, &hello));
        }
    });

    let client = Client::connect(&url).unwrap();
    let _held = hold(&client);
    let found = [(); 2].map(|()| {
        let hello = hellos.recv_timeout(WAIT_LIMIT).unwrap();
        [X25519_KEY_SHARE, SESSION_ACCEPTED].map(|it| hello.windows(6).any(|bytes| bytes == it))
    });
    assert_eq!(found, [[true, false], [true, true]]);
}
