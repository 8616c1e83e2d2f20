//! Medians, verdicts and Markdown.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::{Base, Bound, Figures, Metric, PEERS, Row, Target};

const VERDICT_HEADINGS: [&str; 5] = ["Figure", "Ours", "Compared", "Target", "Result"];

/// A row, with the medians of the contenders that ran.
pub struct Outcome<'a> {
    pub row: &'a Row,
    pub medians: Vec<(&'static str, Figures)>,
}

pub fn medians(rounds: &[Figures]) -> Figures {
    let mut series = BTreeMap::<Metric, Vec<f64>>::new();
    for (&metric, &value) in rounds.iter().flatten() {
        series.entry(metric).or_default().push(value);
    }
    let median = |(metric, mut values): (Metric, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        let count = values.len();
        (metric, values[(count - 1) / 2].midpoint(values[count / 2]))
    };
    series.into_iter().map(median).collect()
}

pub fn print_summary(outcomes: &[Outcome]) {
    println!("### Summary\n");
    let lines = outcomes.iter().flat_map(|outcome| {
        let title = || vec![outcome.row.title.to_string()];
        outcome.verdicts().map(move |line| [title(), line].concat())
    });
    print_table(["Workload"].into_iter().chain(VERDICT_HEADINGS), lines);
}

impl Outcome<'_> {
    pub fn print(&self) {
        println!("### {} (`{}`)\n", self.row.title, self.row.name);
        let targeted = |metric| self.row.targets.iter().any(|target| target.0 == metric);
        let measured = self.medians.iter().flat_map(|(_, figures)| figures.keys());
        let mut columns: BTreeSet<_> = measured.copied().collect();
        columns.retain(|&metric| {
            targeted(metric)
                || ![Metric::Time, Metric::Release, Metric::Imbalance].contains(&metric)
        });
        let lines = self.medians.iter().map(|(name, figures)| {
            let cell = |metric: &Metric| figures.get(metric).map(|&value| show(*metric, value));
            let cells = columns.iter().map(|own| cell(own).unwrap_or_default());
            [name.to_string()].into_iter().chain(cells).collect()
        });
        let headings = columns.iter().map(|&metric| heading(metric));
        print_table(["Contender"].into_iter().chain(headings), lines);
        if self.figures("ours").is_some() {
            print_table(VERDICT_HEADINGS, self.verdicts());
        }
    }

    fn verdicts(&self) -> impl Iterator<Item = Vec<String>> {
        let targets = self.row.targets.iter();
        targets.filter_map(|&target| self.verdict(target))
    }

    fn verdict(&self, Target(metric, bound, base): Target) -> Option<Vec<String>> {
        let ours = self.figures("ours")?.get(&metric).copied();
        let (judged, compared) = match (base, ours.zip(self.rival(metric, base))) {
            (Base::Absolute, _) => (ours, String::new()),
            (_, Some((ours, (name, theirs)))) => {
                let ratio = ours / theirs;
                (Some(ratio), format!("{}× {name}", number(ratio)))
            }
            (_, None) => (None, String::new()),
        };
        let limit = |limit| match base {
            Base::Absolute => show(metric, limit),
            _ => format!("{limit}×"),
        };
        let (target, met) = match bound {
            Bound::AtLeast(least) => (format!("≥ {}", limit(least)), judged.map(|x| x >= least)),
            Bound::AtMost(most) => (format!("≤ {}", limit(most)), judged.map(|x| x <= most)),
            Bound::Unbounded => (String::new(), None),
        };
        let result = match (bound, met) {
            (Bound::Unbounded, _) => "",
            (_, Some(true)) => "met",
            (_, Some(false)) => "**missed**",
            (_, None) => "not measured",
        };
        let ours = ours.map(|value| show(metric, value)).unwrap_or_default();
        let figure = heading(metric).into();
        Some(vec![figure, ours, compared, target, result.into()])
    }

    fn rival(&self, metric: Metric, base: Base) -> Option<(&'static str, f64)> {
        let figure = |name| Some((name, *self.figures(name)?.get(&metric)?));
        let peers = PEERS.into_iter().filter_map(figure);
        let order = |a: &(_, f64), b: &(_, f64)| a.1.total_cmp(&b.1);
        match (base, metric) {
            (Base::Absolute, _) => None,
            (Base::Of(name), _) => figure(name),
            (Base::BestPeer, Metric::Rate) => peers.max_by(order),
            (Base::BestPeer, _) => peers.min_by(order),
        }
    }

    fn figures(&self, contender: &str) -> Option<&Figures> {
        let found = self.medians.iter().find(|(name, _)| *name == contender);
        found.map(|(_, figures)| figures)
    }
}

fn heading(metric: Metric) -> &'static str {
    match metric {
        Metric::Rate => "Rate",
        Metric::Time => "Time each",
        Metric::P99 => "p99 wait",
        Metric::Longest => "Longest wait",
        Metric::Release => "Median release",
        Metric::Imbalance => "Off an equal share",
        Metric::LongestScript => "Longest script",
        Metric::Lost => "Lost",
        Metric::BytesEach => "Bytes each",
        Metric::MoreThreads => "More threads",
        Metric::Commands => "Commands each",
        Metric::Connections => "Connections",
        Metric::ClientCpu => "Client CPU",
        Metric::ServerCpu => "Server CPU",
        Metric::RelayCpu => "Relay CPU",
        Metric::ClientCpuEach => "Client CPU each",
        Metric::ServerCpuEach => "Server CPU each",
    }
}

fn show(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Rate => format!("{}/s", number(value)),
        Metric::Time
        | Metric::P99
        | Metric::Longest
        | Metric::Release
        | Metric::LongestScript
        | Metric::ClientCpuEach
        | Metric::ServerCpuEach => match value {
            ..1e3 => format!("{} ns", number(value)),
            ..1e6 => format!("{} µs", number(value / 1e3)),
            _ => format!("{} ms", number(value / 1e6)),
        },
        Metric::Imbalance | Metric::ClientCpu | Metric::ServerCpu | Metric::RelayCpu => {
            format!("{:.1}%", value * 100.0)
        }
        _ => number(value),
    }
}

/// With at least three significant digits, and commas between the thousands.
fn number(value: f64) -> String {
    let whole = value.round() as i64;
    if whole >= 1_000 {
        format!("{},{:03}", number((whole / 1_000) as f64), whole % 1_000)
    } else if value.fract() == 0.0 {
        whole.to_string()
    } else {
        format!("{value:.*}", (2.0 - value.log10().floor()) as usize)
    }
}

/// Columns are padded, so that the table also reads well in a terminal.
fn print_table<'a>(
    headings: impl IntoIterator<Item = &'a str>,
    lines: impl Iterator<Item = Vec<String>>,
) {
    let mut table = vec![headings.into_iter().map(String::from).collect::<Vec<_>>()];
    table.extend(lines);
    let width = |column: usize| table.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..table[0].len()).filter_map(width).collect();
    table.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in table {
        for (cell, width) in line.iter().zip(&widths) {
            print!("| {cell:width$} ");
        }
        println!("|");
    }
    println!();
}
