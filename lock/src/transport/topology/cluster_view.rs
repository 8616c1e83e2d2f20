//! What one node of a cluster says of all of them, in `CLUSTER NODES`.

use std::ops::RangeInclusive;

use crate::config::Address;

/// One node's view of the cluster.
pub(super) struct ClusterView(Vec<Member>);

impl ClusterView {
    pub(super) fn parse(text: &str, asked: &Address) -> Self {
        Self(text.lines().filter_map(|line| Member::parse(line, asked)).collect())
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.0
    }

    /// The primaries that have slots, which are those that vote on a failure.
    pub(super) fn voters(&self) -> impl Iterator<Item = &Member> {
        self.0.iter().filter(|member| member.is_primary() && !member.slots.is_empty())
    }

    /// How many replicas the primary `id` has. One that has failed can come back and be promoted.
    pub(super) fn replicas_of(&self, id: &str) -> u32 {
        self.0.iter().filter(|member| member.follows == id).count() as u32
    }

    /// Whether it has `id` as a primary, and cannot suspect it for a whole `cluster-node-timeout`. That
    /// time counts from a ping that goes unanswered, so it has not begun while none is.
    pub(super) fn vouches_for(&self, id: &str) -> bool {
        let is_suspected = |member: &Member| member.has_failed() || member.has_flag("fail?");
        self.voters().any(|member| member.id == id && !is_suspected(member) && !member.is_pinged)
    }

    /// Whether it knows `id` as something other than a primary with slots.
    pub(super) fn has_deposed(&self, id: &str) -> bool {
        self.0.iter().any(|member| member.id == id) && !self.voters().any(|member| member.id == id)
    }
}

/// One line: `id ip:port@bus[,hostname] flags primary-id ping-sent pong epoch link slot...`.
pub(super) struct Member {
    id: String,
    /// By its host name, if it announces one.
    address: Address,
    ip: Address,
    flags: String,
    follows: String,
    /// Whether a ping to it is still unanswered.
    is_pinged: bool,
    slots: Vec<RangeInclusive<u16>>,
}

impl Member {
    fn parse(line: &str, asked: &Address) -> Option<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        let [id, endpoint, flags, follows, ping_sent, _, _, _, slots @ ..] = &words[..] else {
            return None;
        };
        let (ip_and_port, names) = endpoint.split_once('@')?;
        let ip = asked.parse_peer(ip_and_port)?;
        let address = match (ip.clone(), names.split(',').nth(1)) {
            (Address::Tcp(_, port), Some(name)) if !name.is_empty() => {
                Address::Tcp(name.into(), port)
            }
            (address, _) => address,
        };
        // Slots on the move are in brackets, and do not parse.
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let slots = slots.iter().filter_map(range).collect();
        let [id, flags, follows] = [id, flags, follows].map(|word| (*word).to_owned());
        Some(Self { id, address, ip, flags, follows, is_pinged: *ping_sent != "0", slots })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn ip(&self) -> &Address {
        &self.ip
    }

    pub(super) fn slots(&self) -> &[RangeInclusive<u16>] {
        &self.slots
    }

    pub(super) fn is_primary(&self) -> bool {
        self.has_flag("master")
    }

    /// `fail` is a majority's verdict. One node's suspicion, `fail?`, does not count.
    pub(super) fn has_failed(&self) -> bool {
        ["fail", "noaddr", "handshake"].into_iter().any(|flag| self.has_flag(flag))
    }

    fn has_flag(&self, wanted: &str) -> bool {
        self.flags.split(',').any(|flag| flag == wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Member {
        Member::parse(line, &Address::Tcp("asked".into(), 1)).unwrap()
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
