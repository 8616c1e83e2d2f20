//! TLS: both sides are verified, and each mistake in the setup has its own error.

use std::process::Command;
use std::time::Duration;

use kit::{Admin, Certificates, Deployment, Relay, Server, Topology, Worker};
use redis_synchronized::{Client, ErrorKind};

use super::{KEY_OF_SHARD, announce, locks_on_every_shard, refused, spare_port};
use crate::support::*;

const FAR_YEAR: i32 = 4000;

#[track_caller]
fn works(url: &str) {
    assert_free(&Client::connect(url).unwrap());
}

fn listen(server: &Server, certificates: &Certificates, port: u16) {
    certificates.install(server);
    server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    server.run(&["CONFIG", "SET", "tls-port", &port.to_string()]);
}

#[test]
fn the_server_is_checked_against_a_private_ca_or_the_system_roots() {
    let deployment = Deployment::start(Topology::Tls);
    let (port, ca) = (deployment.ports()[0], &deployment.certificates().ca);
    let url = format!("rediss://127.0.0.1:{port}");
    deployment.client().mutex("k").lock().unwrap().unlock().unwrap();
    Worker::start_as(Command::new(Worker::binary()).env("SSL_CERT_FILE", ca), &url).ok("lock k");

    refused(&url, "certificate");
    let stranger = Certificates::make(&deployment.servers()[0].dir().join("other"), "127.0.0.1");
    refused(&format!("{url}?tls_ca={}", stranger.ca.display()), "certificate");
    refused(&format!("rediss://localhost:{port}?tls_ca={}", ca.display()), cause::WRONG_HOST);
}

#[test]
fn a_missing_or_wrong_client_certificate_is_an_error() {
    let deployment = Deployment::start(Topology::MutualTls);
    let Certificates { ca, cert, .. } = deployment.certificates();
    let url = format!("rediss://127.0.0.1:{}?tls_ca={}", deployment.ports()[0], ca.display());
    let stranger = Certificates::make(&deployment.servers()[0].dir().join("other"), "127.0.0.1");
    let (own, other, key) = (cert.display(), stranger.cert.display(), stranger.key.display());
    refused(&url, "tls_cert");
    refused(&format!("{url}&tls_cert={other}&tls_key={key}"), "tls_cert");
    refused(&format!("{url}&tls_cert={own}&tls_key={key}"), "cannot set up TLS");
    refused(&format!("{url}&tls_cert={own}"), "together");
    refused(&format!("{url}&tls_cert={own}&tls_key=/no/such/file"), "tls_key");
}

#[test]
fn the_wrong_scheme_says_so() {
    let deployment = Deployment::start(Topology::Tls);
    refused(&deployment.url().replace("rediss:", "redis:"), "need a rediss://");
    let plain_to_tls = format!("redis://127.0.0.1:{}", deployment.ports()[0]);
    let tls_to_plain =
        deployment.servers()[0].url().replace("redis:", "rediss:") + "?timeout=200ms";
    for url in [plain_to_tls, tls_to_plain] {
        let error = Client::connect(&url).unwrap_err();
        assert!(error.to_string().contains("TLS"), "{error}");
    }
}

#[test]
fn a_server_that_keeps_timing_out_gets_fewer_and_fewer_handshakes() {
    assert_backs_off(|_| {});
}

#[test]
fn a_waiter_whose_request_was_never_sent_adds_no_handshakes_for_its_subscriber() {
    // A call that fails leaves no connection to send on, and hands its token to the renewer. The next
    // has none to release first, and so goes on to ask for messages.
    assert_backs_off(|client| assert!(client.mutex("k").try_lock().is_err()));
}

/// Counts the handshakes of a long wait that follows `first`, on a server that never answers.
fn assert_backs_off(first: impl FnOnce(&Client)) {
    let deployment = Deployment::start(Topology::Tls);
    let relay = Relay::opaque(deployment.ports()[0]);
    let client =
        Client::connect(&deployment.url_through(&[relay.port()], "timeout=300ms")).unwrap();
    relay.swallow();
    first(&client);
    assert!(client.mutex("k").try_lock_for(Duration::from_secs(6)).is_err());
    // Without backoff there would be one for each timeout.
    assert!(relay.connections() < 12, "{}", relay.connections());
    relay.heal();
    client.mutex("k").lock().unwrap().unlock().unwrap();
}

#[test]
fn a_pinned_certificate_is_trusted_whatever_it_names_until_it_expires() {
    let deployment = Deployment::start(Topology::Tls);
    let (server, port) = (&deployment.servers()[0], deployment.ports()[0]);
    let url =
        |pin: &Certificates| format!("rediss://127.0.0.1:{port}?tls_ca={}", pin.cert.display());
    let make = |name, hosts, year| Certificates::self_signed(&server.dir().join(name), hosts, year);
    for hosts in [&["127.0.0.1"][..], &[], &["other.invalid"]] {
        let own = make("own", hosts, FAR_YEAR);
        own.install(server);
        works(&url(&own));
        refused(&url(&make("wrong", hosts, FAR_YEAR)), "tls_ca");
    }
    let expired = make("expired", &[], 2001);
    expired.install(server);
    refused(&url(&expired), "expired");
}

#[test]
fn a_chain_that_cannot_be_verified_is_accepted_only_on_request() {
    let deployment = Deployment::start(Topology::Tls);
    let url = format!("rediss://localhost:{}", deployment.ports()[0]);
    for off in
        ["#insecure", "/0?protocol=3#Insecure\r", "?ssl_cert_reqs=CERT_NONE", "?skip_verify=true"]
    {
        works(&format!("{url}{off}"));
    }
    for on in ["", "?ssl_cert_reqs=required", "?skip_verify=false", "?ssl_check_hostname=false"] {
        refused(&format!("{url}{on}"), "tls_ca");
        refused(&format!("{url}{on}"), "#insecure");
    }
}

#[test]
fn tls_name_replaces_the_name_in_the_url() {
    let deployment = Deployment::start(Topology::Tls);
    let server = &deployment.servers()[0];
    let named = Certificates::make(&server.dir().join("named"), "redis.invalid");
    named.install(server);
    let url = format!("rediss://127.0.0.1:{}?tls_ca={}", deployment.ports()[0], named.ca.display());
    works(&format!("{url}&tls_name=Redis.invalid"));
    works(&format!("{url}&ssl_check_hostname=False"));
    refused(&url, "tls_name");
    refused(&format!("{url}&tls_name=other.invalid"), cause::WRONG_HOST);
    refused(&format!("{url}&tls_name=not a name"), "tls_name");
}

#[test]
fn the_addresses_of_a_cluster_may_have_a_certificate_for_the_name_in_the_url() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    let (nodes, spares) = (deployment.servers(), [(); 3].map(|()| spare_port()));
    let ports = spares.each_ref().map(Server::port);
    let named = Certificates::make(nodes[0].dir(), "localhost");
    nodes.iter().zip(ports).for_each(|(node, port)| listen(node, &named, port));
    announce(nodes, &ports);
    let url = |host| {
        format!("rediss://{host}:{}?restart_grace=0&tls_ca={}", ports[0], named.ca.display())
    };
    locks_on_every_shard(&url("localhost"));
    locks_on_every_shard(&(url("127.0.0.1") + "&tls_name=localhost"));

    // A CA that is trusted has signed this one too, but for another name.
    let other = Certificates::make(nodes[1].dir(), "other.invalid");
    other.install(&nodes[1]);
    let both = [&named.ca, &other.ca].map(|ca| std::fs::read(ca).unwrap()).concat();
    std::fs::write(&named.ca, both).unwrap();
    let client = Client::connect(&url("localhost")).unwrap();
    assert_fails(client.mutex(KEY_OF_SHARD[1]).try_lock(), ErrorKind::Config, cause::WRONG_HOST);
}

#[test]
fn the_address_that_a_sentinel_gives_may_have_a_certificate_for_the_name_in_the_url() {
    let (primary, spares) = (Server::start(), [(); 2].map(|()| spare_port()));
    let [own_port, primary_port] = spares.each_ref().map(Server::port);
    let named = Certificates::make(primary.dir(), "localhost");
    listen(&primary, &named, primary_port);
    let [ca, cert, key] = [&named.ca, &named.cert, &named.key].map(|path| path.display());
    let arguments = format!(
        "--sentinel --tls-port {own_port} --tls-replication yes --tls-auth-clients no \
         --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}"
    );
    let sentinel = Server::start_with(arguments.split(' '));
    sentinel.run(&["SENTINEL", "MONITOR", "locks", "127.0.0.1", &primary_port.to_string(), "1"]);
    works(&format!("rediss+sentinel://localhost:{own_port}/locks?tls_ca={ca}"));
}
