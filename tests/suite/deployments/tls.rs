//! TLS: both sides are verified, and each mistake in the setup has its own error.

use std::process::Command;
use std::time::Duration;

use kit::{Certificates, Deployment, Relay, Topology, Worker};
use redis_synchronized::Client;

use super::refused;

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
    refused(&format!("rediss://localhost:{port}?tls_ca={}", ca.display()), "not valid for name");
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
    let deployment = Deployment::start(Topology::Tls);
    let relay = Relay::opaque(deployment.ports()[0]);
    let client =
        Client::connect(&deployment.url_through(&[relay.port()], "timeout=300ms")).unwrap();
    relay.swallow();
    assert!(client.mutex("k").try_lock_for(Duration::from_secs(6)).is_err());
    // Without backoff there would be one for each timeout.
    assert!(relay.connections() < 12, "{}", relay.connections());
    relay.heal();
    client.mutex("k").lock().unwrap().unlock().unwrap();
}
