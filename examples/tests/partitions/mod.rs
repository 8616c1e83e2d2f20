//! The batch of partitions, judged by the commands that Redis ran.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use kit::{Admin, Server, WAIT_LIMIT};
use redis_synchronized::State;

/// How the value of a key that is done starts.
const MARK: &str = "rs1 d";

/// A connection in `MONITOR` mode, which also shows the commands of scripts.
struct Monitor(BufReader<TcpStream>);

impl Monitor {
    fn start(server: &Server) -> Self {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.write_all(b"MONITOR\r\n").unwrap();
        let (mut stream, mut answer) = (BufReader::new(stream), String::new());
        stream.read_line(&mut answer).unwrap();
        assert_eq!(answer, "+OK\r\n");
        Self(stream)
    }

    /// The key and the value of each `SET` so far, in the order in which they ran.
    fn sets(self, server: &Server) -> Vec<(String, String)> {
        let _: String = server.query(&["ECHO", "the end"]);
        let lines = self.0.lines().map(Result::unwrap);
        let sets = lines.take_while(|line| !line.ends_with(r#""the end""#)).filter_map(|line| {
            let (_, arguments) = line.split_once(r#"] "SET" ""#)?;
            let mut arguments = arguments.split(r#"" ""#).map(str::to_owned);
            arguments.next().zip(arguments.next())
        });
        sets.collect()
    }
}

/// The pids of the processes that have printed `words`.
fn who_said(output: &str, words: &str) -> Vec<u32> {
    let lines = output.lines().filter(|line| line.contains(words));
    lines.map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn on_each_night_each_partition_is_marked_once_and_one_process_merges_though_two_are_killed() {
    let server = Server::start();
    crate::NIGHTS.into_iter().for_each(|day| run_night(&server, day));
}

fn run_night(server: &Server, day: &str) {
    let (monitor, merge) = (Monitor::start(server), format!("lock:merge:{day}"));
    let partition = |id: u32| format!("lock:partition:{day}:{id}");
    let output = crate::output_on(server, env!("CARGO_BIN_EXE_partitions"), &[day]);
    assert!(output.ends_with("2 were killed, and 2 finished\n"), "{output}");

    // A mark names who made it and when. So only a request that is sent again writes the same one twice.
    let mut marks = BTreeMap::new();
    for (key, value) in monitor.sets(server) {
        if key == merge {
            assert!(marks.len() >= 1000, "the merge began after {} marks", marks.len());
        }
        if let Some(mark) = marks.get(&key) {
            assert_eq!(&value, mark, "{key} was written after its mark");
        } else if value.starts_with(MARK) {
            marks.insert(key, value);
        }
    }
    let jobs: BTreeSet<_> = (0..1000).map(partition).chain([merge.clone()]).collect();
    assert_eq!(marks.into_keys().collect::<BTreeSet<_>>(), jobs);

    let mut attempts: BTreeMap<u32, u32> =
        server.query(&["HGETALL", &format!("example:attempts:{day}")]);
    assert_eq!(attempts.len(), 1000);
    attempts.retain(|_, attempts| *attempts != 1);
    assert_eq!(attempts, BTreeMap::from([(300, 2), (600, 2)]));

    let client = server.client();
    let marked_by = |key: String| {
        let status = client.status(key).unwrap();
        assert!(matches!(status.state, State::Done { .. }), "{status:?}");
        [status.holders[0].party.pid]
    };
    assert_eq!(who_said(&output, "redoes partition 300"), marked_by(partition(300)));
    assert_eq!(who_said(&output, "redoes partition 600"), marked_by(partition(600)));
    assert_eq!(who_said(&output, "merges"), marked_by(merge));
    // The sum of the rows from 0 to 99,999.
    assert!(output.contains("merges 1000 partitions: total 4999950000\n"), "{output}");
}
