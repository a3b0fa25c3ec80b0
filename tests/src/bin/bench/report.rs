//! The table of results.

use std::fmt;

/// For a measure that only kube-approver has.
pub(crate) const ALONE: [Option<f64>; 2] = [None; 2];

#[derive(Default)]
pub(crate) struct Report(Vec<String>);

impl Report {
    /// One measure, the built-in approver's and the floor's where they have one, and the most allowed.
    pub(crate) fn add(&mut self, what: &str, ours: f64, peers: [Option<f64>; 2], target: impl Into<Option<f64>>) {
        self.add_rounds(what, &[ours], peers, target.into());
    }

    /// The same for a measure of each round. It shows their median and range, and how many of them met the target.
    pub(crate) fn add_rounds(&mut self, what: &str, rounds: &[f64], peers: [Option<f64>; 2], target: Option<f64>) {
        let met = match target.map(|target| rounds.iter().filter(|it| **it <= target).count()) {
            None => String::new(),
            Some(0) => "**no**".to_owned(),
            Some(some) if some < rounds.len() => format!("in {some} of {}", rounds.len()),
            Some(_) => "yes".to_owned(),
        };
        let mut ours = round(median(rounds.to_vec(), |it| *it));
        let [least, most] = [f64::min, f64::max].map(|pick| round(rounds.iter().copied().reduce(pick).unwrap()));
        if least != most {
            ours += &format!(" ({least} to {most})");
        }
        let [built_in, floor, target] = [peers[0], peers[1], target].map(|value| value.map(round).unwrap_or_default());
        let row = format!("| {what} | {ours} | {built_in} | {floor} | {target} | {met} |");
        eprintln!("{row}");
        self.0.push(row);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | kube-approver | Built-in | Floor | Target | Met |\n|---|--:|--:|--:|--:|---|")?;
        f.write_str(&self.0.join("\n"))
    }
}

fn round(value: f64) -> String {
    let decimals = if value.fract() == 0.0 || value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

pub(crate) fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}

/// The least value that this share of all are at or under.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share).ceil() as usize - 1]
}
