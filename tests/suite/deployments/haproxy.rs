//! HAProxy before Sentinel, with the check that its makers give for Redis. After a failover it leads to
//! both servers, until Sentinel has the old primary follow.

use std::process::Command;
use std::{array, fs};

use kit::{Admin, Deployment, Process, Server, Topology, is_linked, until};

use super::spare_port;
use crate::support::jobs::Jobs;
use crate::support::*;

const CHECK: &str = r"
    option tcp-check
    tcp-check send PING\r\n
    tcp-check expect string +PONG
    tcp-check send info\ replication\r\n
    tcp-check expect string role:master
    tcp-check send QUIT\r\n
    tcp-check expect string +OK
";

/// Listens on the port of `front`, which is stopped.
fn start_haproxy(front: &Server, servers: &[Server]) -> Process {
    let mut config = format!(
        "defaults\n mode tcp\n timeout connect 4s\n timeout client 30s\n timeout server 30s\n\
         listen redis\n bind 127.0.0.1:{}{CHECK}",
        front.port()
    );
    for port in servers.iter().map(Server::port) {
        config += &format!(" server r{port} 127.0.0.1:{port} check inter 1s\n");
    }
    let path = front.dir().join("haproxy.cfg");
    fs::write(&path, config).unwrap();
    let haproxy = Process::spawn(Command::new("haproxy").arg("-db").arg("-f").arg(path));
    until("it leads to the primary", || front.is_primary());
    haproxy
}

#[test]
#[ignore = "run by scripts/release"]
fn jobs_do_not_overlap_in_twenty_failovers() {
    let (deployment, front) = (Deployment::start_stock(Topology::Sentinel, 1), spare_port());
    let _haproxy = start_haproxy(&front, deployment.servers());
    let urls: [_; 3] = array::from_fn(|_| front.url());
    Jobs::run_during(&urls, |jobs| {
        for _ in 0..20 {
            jobs.until_one_finishes();
            let old = deployment.primary_of(KEY);
            deployment.fail_over(KEY);
            until("it leads to both primaries", || {
                let [one, next] = [(); 2].map(|()| front.info("run_id"));
                one != next && deployment.servers().iter().all(Admin::is_primary)
            });
            deployment.wait().until("the sentinels have the old one follow", || is_linked(old));
        }
        jobs.until_one_finishes();
    });
}
