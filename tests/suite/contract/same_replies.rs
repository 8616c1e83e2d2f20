//! Random sequences of scripts get the same replies, and leave the same keys, in memory and on Redis.
//!
//! The two do not run at the same instant, so the scripts get a clock that only this test moves.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use fastrand::Rng;
use kit::{Admin, Server, query_memory};
use redis::Value;
use redis_synchronized::testing::MemoryStore;

use crate::support::script::Script;

const SCRIPTS: &str = "../lock/src/protocol/lua";
const KEYS: &str = "lock record index group waiters queue sleepers fence blocked inside behind";

/// Goes before each script. The last argument is the time. Each millisecond of an expiry is stored as
/// 1000 s, so that no key expires by itself, and `PTTL` gives what was set.
const CLOCK: &str = "
    local real, time = redis, table.remove(ARGV)
    local function slowed(send)
      return function(command, ...)
        if command == 'TIME' then return { time:sub(1, -4), time:sub(-3) .. '000' } end
        local words = { ... }
        if command == 'PEXPIRE' or words[#words - 1] == 'PX' then
          words[#words] = words[#words] .. '000000'
        end
        local reply = send(command, (table.unpack or unpack)(words))
        return command == 'PTTL' and reply > 0 and math.ceil(reply / 1000000) or reply
      end
    end
    local redis = { call = slowed(real.call), pcall = slowed(real.pcall) }
";

/// Lets ARGV[1] milliseconds pass for every key.
const PASS_TIME: &str = "
    for _, key in ipairs(KEYS) do
      local left = redis.call('PTTL', key) - ARGV[1]
      if left > 0 then redis.call('PEXPIRE', key, left)
      elseif left + ARGV[1] > 0 then redis.call('DEL', key) end
    end";

/// What is at each key. ARGV: the fields that a hash can have.
const DUMP: &str = "
    local dump = {}
    local function add(reply) dump[#dump + 1] = type(reply) == 'table' and reply.err and -1 or reply end
    for _, key in ipairs(KEYS) do
      add(redis.call('PTTL', key))
      add(redis.pcall('GET', key))
      add(redis.pcall('ZRANGE', key, 0, -1, 'WITHSCORES'))
    end
    for _, field in ipairs(ARGV) do add(redis.call('HGET', 'waiters', field)) end
    return dump";

/// What other clients do to a lock's key.
const STRANGERS: [&str; 4] = [
    "return redis.call('DEL', 'lock')",
    "return redis.call('SET', 'lock', 'foreign', 'NX', 'PX', 900)",
    "return redis.call('SET', 'lock', 'data', 'NX')",
    "redis.call('DEL', 'lock') redis.call('HSET', 'lock', 'a', 1) redis.call('PEXPIRE', 'lock', 900)",
];

/// The mode and the note of each of the four tokens in a sequence.
const CASTS: [[(&str, &str); 4]; 8] = [
    [("x", ""); 4],
    [("x", ""), ("r", ""), ("r", ""), ("r", "")],
    [("p2", ""); 4],
    [("x", ""), ("x", ""), ("r", ""), ("p2", "")],
    [("x", "\tstarting"), ("x", "\tstarting"), ("x", ""), ("x", "")],
    [("x", "\tr+1"), ("x", "\tr+1"), ("r", ""), ("r", "")],
    [("x", "\tp4+1"), ("x", "\tp4+2"), ("p4", ""), ("p4", "")],
    [("x", "\tb2+0"); 4],
];

/// The ends of a wait that the sequences must reach. Any other step of these scripts gets a reply too.
const ENDINGS: [&str; 8] = [
    "acquire exhausted",
    "acquire done",
    "barrier broken",
    "barrier done",
    "barrier leads",
    "latch done",
    "upgrade busy",
    "upgrade done",
];

/// A call of one of the library's scripts.
struct Call {
    name: &'static str,
    /// Whether it has the parts that count a job's attempts.
    is_for_job: bool,
    keys: String,
    arguments: Vec<String>,
}

/// Most scripts do nothing for a token that is not the `holder`, so half of the calls are its own.
fn random_call(
    rng: &mut Rng,
    tokens: &[String],
    holder: Option<&String>,
    has_index: bool,
    last_id: &str,
) -> Call {
    let [token, other] = [(); 2].map(|()| rng.choice(tokens).unwrap().as_str());
    let token = holder.filter(|_| rng.bool()).map_or(token, String::as_str);
    let mut pick = |choices: &[&'static str]| *rng.choice(choices).unwrap();
    let (ms, channel) = (pick(&["50", "1000", "10000"]), pick(&["", "nobody"]));
    let (step, count) = (pick(&["try", "join", "join", "poll", "poll"]), pick(&["1", "3"]));
    let (min_hold, entered) = (pick(&["0", "0", "0", "500"]), pick(&["0", "1"]));
    let round = pick(&["1", "1", "2"]);
    let name = Some(pick(&["", "east", "west", "north"])).filter(|name| !name.is_empty());
    let member = (entered == "1").then_some("member");
    let fences = pick(&["one", "range", "500"]);
    let role = pick(&["record", "group", "waiters", "queue", "fence"]);
    let (base, take, free) = match has_index {
        true => ("lock record index", "lock waiters record index", "lock waiters record index"),
        false => ("lock record lock", "lock waiters record", "lock waiters"),
    };
    let queue = &format!("{base} group waiters queue sleepers");
    let call = |name, keys: &str, arguments: &[&str]| Call {
        name,
        is_for_job: token.ends_with("starting"),
        keys: keys.to_owned(),
        arguments: arguments.iter().map(|&word| word.to_owned()).collect(),
    };
    let (sleeper, writer) = (format!("{token}\twaits"), "rs1 x 3000 a.9 1 h \tupgrade");
    let plain = token.split('\t').next().unwrap();
    // A round of a barrier takes several steps of each member.
    let is_at_barrier = token.ends_with("b2+0") && holder.is_some() && rng.u8(..4) > 0;
    match if is_at_barrier { 29 } else { rng.u32(..60) } {
        0 => call("fast_path", take, &[token, ms]),
        1 => call("fast_path", free, &[token, "0"]),
        2 => call("fast_path", &format!("{free} {take}"), &[token, "0", other, ms]),
        3 => call("release_single_key", "lock", &[token]),
        4 => call("renew", "lock", &[&[token, ms], member.as_slice()].concat()),
        5 => call("renew_record", "record", &[&[token, ms], member.as_slice()].concat()),
        6 => call("due", "index", &[entered, count]),
        7 | 57.. => call("sweep", &format!("{role} {role} index"), &[role]),
        8 => call("restore", base, &[token, ms]),
        9 => call("fence", &format!("{base} fence"), &[token, fences]),
        10 => call("blocked", &format!("{base} blocked"), &[token, "an edge"]),
        11 => call("blocked", &format!("{base} blocked"), &[]),
        12 => call("extend", &format!("{base} group"), &[token, ms]),
        13 => call("downgrade", queue, &[token]),
        14 | 15 => call("sleep", queue, &[token, other, channel]),
        16 => call("wake", queue, &[token]),
        17 | 18 => call("notify", queue, &[token, count]),
        19 => call("status", &format!("{queue} inside behind"), &[count]),
        20..24 => call("release", queue, &[token, min_hold, entered, "5", ms]),
        24 | 25 => call("renew_member", "group", &[token, ms]),
        26 => call("mark_done", queue, &[token, "50", &format!("rs1 done 7 {plain}")]),
        27 => {
            let arguments = [token, "50", channel, step, count, ms];
            call("latch", &format!("{queue} blocked"), &[&arguments[..], name.as_slice()].concat())
        }
        // A job that starts renews without its note.
        28 => call("renew", "lock", &[plain, ms]),
        29..41 if token.ends_with("b2+0") => {
            call("barrier", queue, &[&sleeper, ms, channel, step, round, last_id])
        }
        29..41 if token.ends_with("r+1") => {
            call("upgrade", queue, &[writer, ms, channel, step, token])
        }
        50 => call(
            "fast_path",
            &format!("{free} {take} fence"),
            &[other, "0", token, &format!("-{ms}")],
        ),
        51 => call("holds", &format!("{base} group"), &[token]),
        52 => call("detach", base, &[token, ms, &format!("{plain}\tdetached 7")]),
        53 => call("forget_failures", &format!("{base} group"), &[]),
        54 => call("latch_names", &format!("{base} group"), &["0", count]),
        56 => call("describe", "inside", &[other, token, ms]),
        55 => call("peek", "lock", &[]),
        _ => call("acquire", queue, &[token, ms, channel, step, ms, count, min_hold]),
    }
}

/// Redis and a store in memory, which get the same scripts.
struct Pair {
    redis: redis::Connection,
    memory: MemoryStore,
    /// In milliseconds since 1970.
    now: u64,
    history: Vec<String>,
    /// The scripts that both have compiled, by their source.
    digests: HashMap<String, String>,
}

impl Pair {
    /// Each version of Redis words a script's error in its own way, so all errors count as the same.
    fn run(&mut self, source: &str, keys: &str, arguments: &[String]) -> Option<Value> {
        let (source, now) = (CLOCK.to_owned() + source, self.now.to_string());
        let key_count = keys.split(' ').count().to_string();
        let known = self.digests.get(&source).cloned();
        let mut words = match &known {
            Some(digest) => vec!["EVALSHA", digest, &key_count],
            None => {
                self.digests.insert(source.clone(), redis::Script::new(&source).get_hash().into());
                vec!["EVAL", &source, &key_count]
            }
        };
        words.extend(keys.split(' ').chain(arguments.iter().map(String::as_str)).chain([&*now]));

        let on_redis = redis::cmd(words[0]).arg(&words[1..]).query::<Value>(&mut self.redis).ok();
        let in_memory = query_memory(&self.memory, &words).extract_error();
        assert_eq!(
            in_memory.as_ref().ok(),
            on_redis.as_ref(),
            "{in_memory:?}: {:#?}",
            self.history
        );
        on_redis
    }
}

#[test]
fn random_scripts_do_the_same_in_memory_as_on_redis() {
    let server = Server::start();
    let (mut succeeded, mut endings) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..48 {
        server.run(&["FLUSHALL"]);
        let (redis, memory) = (server.connect().unwrap(), MemoryStore::new());
        let history = vec![format!("seed {seed}")];
        let mut pair =
            Pair { redis, memory, now: 1_700_000_000_000, history, digests: HashMap::new() };
        let mut rng = Rng::with_seed(seed);
        let cast = CASTS[seed as usize / 6].iter().enumerate();
        let token = |(id, &(mode, note))| format!("rs1 {mode} 3000 a.{id} 1 h {note}");
        let tokens = Vec::from_iter(cast.map(token));
        let fields = [&tokens[..], &["notified", "arrived"].map(String::from)].concat();
        // What a member of a barrier answers with.
        let mut last_id = "0".to_owned();

        for _ in 0..200 {
            match rng.u32(..40) {
                0 => {
                    let stranger = rng.choice(STRANGERS).unwrap();
                    pair.history.push(stranger.to_owned());
                    pair.run(stranger, "lock", &[]).unwrap();
                }
                1..5 => {
                    let millis = rng.choice([1, 50, 400, 750, 2500]).unwrap();
                    pair.history.push(format!("{millis} ms pass"));
                    pair.now += millis;
                    pair.run(PASS_TIME, KEYS, &[millis.to_string()]).unwrap();
                }
                _ => {
                    let value = query_memory(&pair.memory, &["GET", "lock"]);
                    let alone =
                        tokens.iter().find(|it| value == Value::BulkString(it.as_bytes().into()));
                    let members = query_memory(&pair.memory, &["ZRANGE", "group", "0", "-1"]);
                    let members: Vec<String> = redis::from_redis_value(members).unwrap();
                    let holder = alone.or(rng.choice(&members).filter(|it| tokens.contains(it)));
                    let call = random_call(&mut rng, &tokens, holder, seed % 2 == 1, &last_id);
                    pair.history.push(format!("{} {:?}", call.name, call.arguments));
                    let forms = Script::forms(call.name);
                    let script = forms[if call.is_for_job { forms.len() - 1 } else { 0 }];
                    let reply = pair.run(&script.source, &call.keys, &call.arguments);
                    if let Some(Value::Array(fields)) = &reply
                        && let Some(Value::BulkString(state)) = fields.first()
                    {
                        if let Some(Value::BulkString(id)) = fields.get(5)
                            && !id.is_empty()
                        {
                            last_id = String::from_utf8_lossy(id).into_owned();
                        }
                        endings.insert(format!("{} {}", call.name, String::from_utf8_lossy(state)));
                    }
                    if reply.is_some_and(|reply| !matches!(reply, Value::Nil | Value::Int(0))) {
                        succeeded.insert(format!("{}.lua", call.name));
                    }
                }
            }
            pair.run(DUMP, KEYS, &fields).unwrap();
        }
    }

    let missed = Vec::from_iter(ENDINGS.into_iter().filter(|it| !endings.contains(*it)));
    assert_eq!(missed, [""; 0], "no sequence came to these");
    let files = fs::read_dir(SCRIPTS).unwrap().map(|file| file.unwrap().file_name());
    let scripts = files.map(|name| name.into_string().unwrap()).filter(|name| name != "shared");
    assert_eq!(succeeded, scripts.collect(), "each script must have got past its first check");
}
