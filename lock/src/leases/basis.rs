//! How long a grant or a renewal is trusted, and when the next is due.

use std::time::Duration;

use crate::base::Error;
use crate::safety::PrimaryProof;
use crate::sys::BootInstant;

/// The deadline of a lease that Redis set for `length` no earlier than `sent`. It is 1% and 2 ms
/// early, for clocks that run at different rates and for Redis's rounding.
fn safe_deadline(sent: BootInstant, length: Duration) -> BootInstant {
    sent + length.saturating_sub(length / 100 + Duration::from_millis(2))
}

/// What a grant or a renewal rests on.
#[derive(Clone, Copy)]
pub(crate) struct Basis {
    pub(super) sent: BootInstant,
    proof: Option<PrimaryProof>,
}

impl Basis {
    /// Redis made the write no earlier than `sent`. With no `proof`, every replica has it.
    pub(crate) fn new(sent: BootInstant, proof: Option<PrimaryProof>) -> Self {
        Self { sent, proof }
    }

    /// How long a lease of `ttl` is trusted.
    pub(super) fn trusted_length(self, ttl: Duration) -> Duration {
        self.proof.map_or(ttl, |proof| ttl.min(proof.length))
    }

    /// The deadline of a lease that was set for `length`.
    pub(super) fn deadline(self, length: Duration) -> BootInstant {
        safe_deadline(self.sent, length).min(self.trusted_until())
    }

    /// The latest that the lease may now end, whatever deadline it had before. A replica that is missing
    /// may have lost what it had acknowledged, or be a new one that never had it.
    pub(super) fn trusted_until(self) -> BootInstant {
        self.proof.map_or(BootInstant::NEVER, |proof| safe_deadline(proof.evidence, proof.length))
    }

    /// When a lease of `ttl` is next renewed: a little before a third of it is gone, so that two thirds
    /// are left after the deadline's margin. Rounding lets leases of about the same age share a batch.
    pub(super) fn renewal_due(self, ttl: Duration) -> BootInstant {
        let by_ttl = self.sent + ttl * 3 / 10;
        // While the sources are silent the evidence stays the same, and that must not make a busy loop.
        let by_proof = self.proof.map_or(BootInstant::NEVER, |proof| {
            (proof.evidence + proof.length * 3 / 10).max(self.sent + proof.length / 20)
        });
        by_ttl.min(by_proof).floor(self.trusted_length(ttl) / 64)
    }

    /// Fails for a grant whose lease is mostly gone when it arrives. Its first renewal would be as
    /// slow, and come too late.
    pub(crate) fn check_in_time(self, ttl: Duration) -> Result<(), Error> {
        let took = self.sent.elapsed();
        if took >= ttl * 2 / 3 {
            return Err(Error::unavailable(format!(
                "its grant took {took:.0?} to arrive, too much of the ttl: Redis is slow or far away, \
                 or this process was paused; raise the ttl"
            )));
        }
        match self.proof {
            Some(proof) if proof.end().remaining() < proof.length / 4 => Err(Error::unavailable(
                "a replica is missing, and nothing shows that Redis is still the primary",
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(millis: u64) -> BootInstant {
        BootInstant::BOOT + Duration::from_millis(millis)
    }

    /// A write that was `sent` then, on a primary proof of 10 s from 0 ms.
    fn last_proof(sent: u64) -> Basis {
        Basis::new(at(sent), Some(PrimaryProof::new(at(0), Duration::from_secs(10))))
    }

    #[test]
    fn a_lease_ends_with_its_proof_or_its_ttl_whichever_is_first() {
        assert_eq!(Basis::new(at(0), None).deadline(MINUTE), at(59_398));
        let basis = last_proof(1000);
        assert_eq!(basis.deadline(MINUTE), at(9898));
        assert_eq!(basis.deadline(Duration::from_secs(1)), at(1988));
    }

    #[test]
    fn renewals_follow_the_evidence_but_not_in_a_busy_loop() {
        let due = |sent| last_proof(sent).renewal_due(MINUTE);
        assert!((at(2800)..=at(3000)).contains(&due(1000)));
        assert!((at(5300)..=at(5500)).contains(&due(5000)));
    }
}
