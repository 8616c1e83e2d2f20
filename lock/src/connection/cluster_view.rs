//! What one node of a cluster says of all of them, in `CLUSTER NODES` and `CLUSTER SLOTS`.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use redis::{Value, from_redis_value_ref};

use crate::config::Address;

/// One node's view of the cluster.
pub(crate) struct ClusterView(Vec<ClusterMember>);

impl ClusterView {
    /// Reads `CLUSTER NODES`.
    pub(crate) fn parse(text: &str, asked: &Address) -> Self {
        Self(text.lines().filter_map(|line| ClusterMember::parse(line, asked)).collect())
    }

    /// Takes the members' addresses from `CLUSTER SLOTS`, which alone shows whether clients are to use
    /// IP addresses, host names, or the host of `seed`.
    pub(crate) fn use_endpoints(&mut self, slots: &Value, seed: &Address) {
        let ranges = slots.as_sequence().unwrap_or_default().iter().filter_map(Value::as_sequence);
        let nodes = ranges.flat_map(|range| range.iter().skip(2)).filter_map(Endpoint::parse);
        let listed: HashMap<_, _> = nodes.collect();
        // A node that has no slots yet is not listed, and is taken to be addressed like the others.
        let prefers_names = self.0.iter().any(|member| {
            let host = listed.get(&member.id).and_then(|endpoint| endpoint.host.as_deref());
            host.is_some() && host != member.ip.host()
        });
        let hides_hosts = listed.values().any(|endpoint| endpoint.host.is_none());
        for member in &mut self.0 {
            match listed.get(&member.id) {
                Some(endpoint) => {
                    member.use_endpoint(endpoint.host.as_deref(), endpoint.port, seed)
                }
                None if prefers_names => {}
                None => match member.ip.clone() {
                    Address::Tcp(_, port) if hides_hosts => member.use_endpoint(None, port, seed),
                    ip => member.address = ip,
                },
            }
        }
    }

    /// The node whose view it is.
    pub(crate) fn myself(&self) -> Option<&ClusterMember> {
        self.0.iter().find(|member| member.is_myself())
    }

    /// Whether it comes from the node `id`. A proxy that stands for several shards lists them all at
    /// its own endpoint, which no two real nodes can share, or else marks none of them as itself.
    pub(crate) fn is_view_of(&self, id: &str) -> bool {
        let Some(member) = self.0.iter().find(|member| member.id == id) else {
            return false;
        };
        self.myself().is_none_or(|myself| {
            myself.id == id || (myself.endpoint == member.endpoint && !myself.slots.is_empty())
        })
    }

    pub(crate) fn members(&self) -> &[ClusterMember] {
        &self.0
    }

    /// The primaries that have slots, which are those that vote on a failure.
    pub(crate) fn voters(&self) -> impl Iterator<Item = &ClusterMember> {
        self.0.iter().filter(|member| member.is_primary() && !member.slots.is_empty())
    }

    /// How many replicas the primary `id` has. One that has failed can come back and be promoted.
    pub(crate) fn replicas_of(&self, id: &str) -> u32 {
        self.0.iter().filter(|member| member.follows == id).count() as u32
    }

    /// Whether it has `id` as a primary, and cannot suspect it for a whole `cluster-node-timeout`. That
    /// time counts from a ping that goes unanswered, so it has not begun while none is.
    pub(crate) fn vouches_for(&self, id: &str) -> bool {
        let is_suspected = |member: &ClusterMember| member.has_failed() || member.has_flag("fail?");
        self.voters().any(|member| member.id == id && !is_suspected(member) && !member.is_pinged)
    }

    /// For how long it has not heard from `id`, if its clock says `now`.
    pub(crate) fn silence_of(&self, id: &str, now: Duration) -> Duration {
        let other = self.0.iter().find(|member| member.id == id && !member.is_myself());
        other.and_then(|it| it.last_pong).map_or(Duration::ZERO, |pong| now.saturating_sub(pong))
    }

    /// Whether it knows `id` as something other than a primary with slots.
    pub(crate) fn has_deposed(&self, id: &str) -> bool {
        self.0.iter().any(|member| member.id == id) && !self.voters().any(|member| member.id == id)
    }
}

/// Where `CLUSTER SLOTS` says that a node is.
struct Endpoint {
    /// `None` for the host that the client knows the cluster by.
    host: Option<String>,
    port: u16,
}

impl Endpoint {
    /// Also gives the node's id.
    fn parse(node: &Value) -> Option<(String, Self)> {
        let [host, port, id, ..] = node.as_sequence()? else {
            return None;
        };
        let (host, port) = (from_redis_value_ref(host).ok()?, from_redis_value_ref(port).ok()?);
        Some((from_redis_value_ref(id).ok()?, Self { host, port }))
    }
}

/// One line: `id ip:port@bus[,hostname] flags primary-id ping-sent pong epoch link slot...`.
pub(crate) struct ClusterMember {
    pub(crate) id: String,
    /// `ip:port@bus`.
    endpoint: String,
    /// Where it says that clients find it. Without `CLUSTER SLOTS`, by its host name if it has one.
    pub(crate) address: Address,
    pub(crate) ip: Address,
    /// Whether the host in `address` is a guess, because the cluster gives none.
    pub(crate) lacks_host: bool,
    flags: String,
    follows: String,
    /// Whether a ping to it is still unanswered.
    is_pinged: bool,
    /// When it last answered one, in Unix time. A proxy that stands for the shards gives none.
    last_pong: Option<Duration>,
    pub(crate) slots: Vec<RangeInclusive<u16>>,
}

impl ClusterMember {
    fn parse(line: &str, asked: &Address) -> Option<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        let [id, endpoint, flags, follows, ping_sent, pong, _, _, slots @ ..] = &words[..] else {
            return None;
        };
        let mut parts = endpoint.split(',');
        let (endpoint, name) = (&parts.next()?, parts.next().filter(|name| !name.is_empty()));
        let ip = asked.parse_peer(endpoint.split_once('@')?.0)?;
        let address = name.map_or_else(|| ip.clone(), |name| ip.with_host(name));
        // Slots on the move are in brackets, and do not parse.
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let slots = slots.iter().filter_map(range).collect();
        let [id, endpoint, flags, follows] =
            [id, endpoint, flags, follows].map(|word| (*word).to_owned());
        let (is_pinged, lacks_host) = (*ping_sent != "0", false);
        let last_pong = pong.parse().ok().filter(|&millis| millis > 0).map(Duration::from_millis);
        Some(Self {
            id,
            endpoint,
            address,
            ip,
            lacks_host,
            flags,
            follows,
            is_pinged,
            last_pong,
            slots,
        })
    }

    /// A node that does not know its IP address gives an empty host, and one that is to be known by a
    /// name and has none gives `?`.
    fn use_endpoint(&mut self, host: Option<&str>, port: u16, seed: &Address) {
        self.lacks_host = matches!(host, None | Some("" | "?"));
        let host = match host {
            None => seed.host(),
            Some("" | "?") => None,
            Some(host) => Some(host),
        };
        self.address = Address::Tcp(host.or(self.ip.host()).unwrap_or_default().to_owned(), port);
    }

    /// What a redirection may call it. An empty host stands for any.
    pub(crate) fn names(&self) -> Vec<Address> {
        let mut names = vec![self.address.clone(), self.ip.clone()];
        names.extend(self.lacks_host.then(|| self.address.with_host("")));
        names
    }

    pub(crate) fn is_myself(&self) -> bool {
        self.has_flag("myself")
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.has_flag("master")
    }

    /// `fail` is a majority's verdict. One node's suspicion, `fail?`, does not count.
    pub(crate) fn has_failed(&self) -> bool {
        ["fail", "noaddr", "handshake"].into_iter().any(|flag| self.has_flag(flag))
    }

    fn has_flag(&self, wanted: &str) -> bool {
        self.flags.split(',').any(|flag| flag == wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> ClusterMember {
        ClusterMember::parse(line, &Address::Tcp("asked".into(), 1)).unwrap()
    }

    #[test]
    fn a_primary_has_its_name_and_its_settled_slots() {
        let member =
            parse("id 10.0.0.1:7000@17000,db-1 myself,master - 0 0 1 connected 0-9 12 [13->-x]");
        assert!(member.is_primary() && !member.has_failed());
        assert_eq!(member.address, Address::Tcp("db-1".into(), 7000));
        assert_eq!(member.ip, Address::Tcp("10.0.0.1".into(), 7000));
        assert_eq!(member.slots, [0..=9, 12..=12]);
    }

    #[test]
    fn a_node_that_does_not_know_its_address_is_where_it_was_asked() {
        let member = parse("id :7000@17000, myself,master - 0 0 1 connected");
        assert_eq!(member.address, Address::Tcp("asked".into(), 7000));
    }

    #[test]
    fn a_view_is_that_of_one_node_unless_a_proxy_gives_it() {
        let is_view_of = |id, own: &str, other: &str| {
            let text = format!("a {own} - 0 0 1 connected 0-9\nb {other} - 0 0 1 connected 10");
            ClusterView::parse(&text, &Address::Tcp("asked".into(), 1)).is_view_of(id)
        };
        assert!(is_view_of("a", "h:1@2 myself,master", "h:1@3 master"));
        assert!(!is_view_of("b", "h:1@2 myself,master", "h:1@3 master"));
        assert!(is_view_of("b", "h:1@2 myself,master", "h:1@2 master"));
        assert!(is_view_of("b", "h:1@2 master", "h:3@4 master"));
        assert!(!is_view_of("c", "h:1@2 master", "h:3@4 master"));
    }

    #[test]
    fn a_suspicion_is_no_failure() {
        assert!(!parse("id a:1@2 slave,fail? p 0 0 1 connected").has_failed());
        assert!(parse("id a:1@2 slave,fail p 0 0 1 disconnected").has_failed());
    }

    #[test]
    fn a_node_vouches_only_for_a_primary_with_slots_that_owes_it_no_answer() {
        let view = |rest: &str| {
            ClusterView::parse(&format!("p a:1@2 {rest}"), &Address::Tcp("b".into(), 1))
        };
        assert!(view("master - 0 5 1 connected 0-9").vouches_for("p"));
        assert!(!view("master - 7 5 1 connected 0-9").vouches_for("p"));
        assert!(!view("master,fail? - 0 5 1 connected 0-9").vouches_for("p"));
        for deposed in [view("master - 0 5 1 connected"), view("slave q 0 5 1 connected")] {
            assert!(deposed.has_deposed("p") && !deposed.vouches_for("p"));
        }
    }
}
