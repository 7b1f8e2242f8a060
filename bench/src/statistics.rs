//! From the figures of several rounds to a line of a table.

use std::time::Duration;

use anyhow::{Result, ensure};

/// In milliseconds.
pub fn quantile(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    let place = (times.len().saturating_sub(1) as f64 * share) as usize;
    times.get(place).map_or(f64::NAN, |it| it.as_secs_f64() * 1000.0)
}

/// One figure from each round, in ascending order.
pub struct Rounds(Vec<f64>);

impl Rounds {
    pub fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut figures = words.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        ensure!(!figures.is_empty(), "there are no figures");
        figures.sort_by(f64::total_cmp);
        Ok(Rounds(figures))
    }

    /// Of two middle ones, the lower.
    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2]
    }

    pub fn highest(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    /// The median and the range, in thousands.
    pub fn as_rates(&self) -> String {
        let [median, low, high] =
            [self.median(), self.0[0], self.highest()].map(|rate| rate / 1000.0);
        format!("{median:.0}k ({low:.0}k–{high:.0}k)")
    }
}

/// A row that compares the rates of two servers, each given as numbers with spaces between.
pub fn row(label: &str, ours: &str, theirs: &str) -> Result<String> {
    let (ours, theirs) =
        (Rounds::parse(ours.split_whitespace())?, Rounds::parse(theirs.split_whitespace())?);
    let ratio = ours.median() / theirs.median();
    Ok(format!("| {label} | {} | {} | {ratio:.2}x |", ours.as_rates(), theirs.as_rates()))
}

/// The median of each column, where each line is a round.
pub fn medians(lines: &str) -> Result<Vec<f64>> {
    let columns = lines.lines().next().unwrap_or_default().split_whitespace().count();
    let column =
        |at| Rounds::parse(lines.lines().filter_map(|line| line.split_whitespace().nth(at)));
    (0..columns).map(|at| Ok(column(at)?.median())).collect()
}

#[test]
fn rounds_are_sorted_as_numbers_and_compared_by_their_medians() {
    let row = row("a", "9000 100000 20000", "5000 10000 40000 12000").unwrap();
    assert_eq!(row, "| a | 20k (9k–100k) | 10k (5k–40k) | 2.00x |");
    assert_eq!(medians("1 30\n10 2\n9 4\n").unwrap(), [9.0, 4.0]);
}
