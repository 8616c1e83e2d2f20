//! What a run has covered and found.

use std::collections::BTreeMap;
use std::fmt;

use crate::check::Finding;
use crate::world::World;

/// How many histories are printed for each kind of failure.
const PRINTED: usize = 5;

#[derive(Default)]
pub(crate) struct Totals {
    histories: usize,
    grants: usize,
    batch_steps: usize,
    losses: usize,
    promotions: usize,
    data_losses: usize,
    /// How often each was found, and the lowest seed that shows it.
    findings: BTreeMap<Finding, (usize, u64)>,
}

impl Totals {
    /// Prints the history if that `is_wanted`, or if it is among the first to fail in some way.
    pub(crate) fn add(&mut self, seed: u64, world: &World, findings: &[Finding], is_wanted: bool) {
        let history = &world.history;
        let is_news = |finding: &Finding| {
            finding.is_failure()
                && self.findings.get(finding).is_none_or(|(count, _)| *count < PRINTED)
        };
        if is_wanted || findings.iter().any(is_news) {
            println!("--seed {seed} --histories 1: {findings:?}\n{:?}\n{history}", world.setup);
        }
        self.histories += 1;
        self.grants += history.holds.len();
        self.batch_steps += history.batch.len();
        self.losses += history.holds.iter().filter(|hold| hold.loss.is_some()).count();
        self.promotions += history.promotions.len();
        self.data_losses += history.data_losses.len();
        for &finding in findings {
            let (count, first_seed) = self.findings.entry(finding).or_insert((0, seed));
            (*count, *first_seed) = (*count + 1, seed.min(*first_seed));
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.findings.keys().any(Finding::is_failure)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { histories, grants, batch_steps, losses, promotions, data_losses, findings } =
            self;
        writeln!(
            f,
            "{histories} histories: {grants} grants, {losses} losses, {batch_steps} steps of batch jobs, \
             {promotions} promotions, {data_losses} times lost data"
        )?;
        for (finding, (count, seed)) in findings {
            writeln!(f, "{count:8}  {finding}, first with --seed {seed}")?;
        }
        Ok(())
    }
}
