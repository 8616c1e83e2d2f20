//! Replaces the ports that servers name, so that a client that follows them stays behind its relays.

/// What comes before a port in `INFO`, `ROLE`, `SENTINEL` and `CLUSTER`, and in `MOVED` and `ASK`.
/// The bare number will not do, since an offset, a time or a slot can have the same digits.
const CONTEXTS: [&[u8]; 6] = [
    b"127.0.0.1:",
    b"127.0.0.1\r\n:",
    b"127.0.0.1\r\n$5\r\n",
    b"port=",
    b"port:",
    b"port\r\n$5\r\n",
];

/// Every port has this many digits, so no length in a frame changes.
const DIGITS: usize = 5;

/// Pairs of a port and its replacement.
#[derive(Default)]
pub(super) struct PortMap(Vec<(String, String)>);

impl PortMap {
    pub(super) fn new(pairs: impl Iterator<Item = (u16, u16)>) -> Self {
        let pairs = Vec::from_iter(pairs.map(|(from, to)| (from.to_string(), to.to_string())));
        let fits = |(from, to): &(String, String)| from.len() == DIGITS && to.len() == DIGITS;
        assert!(pairs.iter().all(fits), "ports must have {DIGITS} digits");
        Self(pairs)
    }

    pub(super) fn rewrite(&self, frame: &mut [u8]) {
        if self.0.is_empty() {
            return;
        }
        let mut digits = 0;
        for end in 0..frame.len() {
            if frame[end].is_ascii_digit() {
                digits += 1;
                continue;
            }
            if digits == DIGITS {
                let (before, number) = frame[..end].split_at_mut(end - DIGITS);
                if let Some((_, to)) = self.0.iter().find(|(from, _)| from.as_bytes() == number)
                    && CONTEXTS.iter().any(|context| before.ends_with(context))
                {
                    number.copy_from_slice(to.as_bytes());
                }
            }
            digits = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(frame: &str) -> String {
        let mut bytes = frame.as_bytes().to_vec();
        PortMap::new([(12000, 40000)].into_iter()).rewrite(&mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_port_is_replaced_and_another_number_is_not() {
        assert_eq!(
            rewritten("-MOVED 12000 127.0.0.1:12000\r\n"),
            "-MOVED 12000 127.0.0.1:40000\r\n"
        );
        assert_eq!(rewritten("port=12000,offset=12000\r\n"), "port=40000,offset=12000\r\n");
        assert_eq!(rewritten("$4\r\nport\r\n$5\r\n12000\r\n"), "$4\r\nport\r\n$5\r\n40000\r\n");
        assert_eq!(rewritten("127.0.0.1:12001\r\n"), "127.0.0.1:12001\r\n");
    }
}
