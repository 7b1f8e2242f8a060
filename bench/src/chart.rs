//! Draws the first table of docs/performance.md, whose last two columns are a ratio and its target.

use anyhow::{Context, Result};

const LEFT: f64 = 400.0;
const UNIT: f64 = 60.0;
const ROW: usize = 30;
const TOP: usize = 40;

pub fn svg(page: &str) -> Result<String> {
    let table = page.lines().skip_while(|line| !line.starts_with("|---")).skip(1);
    let rows = Vec::from_iter(table.take_while(|line| line.starts_with('|')));
    let bottom = TOP + ROW * rows.len();
    let mut lines = vec![
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='880' height='{}' font-family='sans-serif' font-size='13'>",
            bottom + ROW
        ),
        "<rect width='100%' height='100%' fill='white'/>".into(),
        "<text x='10' y='22' font-weight='bold'>Records a second, as a multiple of Valkey's. A mark is the target.</text>".into(),
    ];
    for (row, y) in rows.iter().zip((TOP..).step_by(ROW)) {
        let cells = Vec::from_iter(row.trim_matches('|').split('|').map(str::trim));
        let [label, .., ratio, target] = cells[..] else { anyhow::bail!("a short row: {row}") };
        let width = |cell: &str| {
            anyhow::Ok(cell.strip_suffix('x').context("no ratio")?.parse::<f64>()? * UNIT)
        };
        let (bar, mark) = (width(ratio)?, width(target)?);
        let colour = if bar >= mark { "2b7bba" } else { "d9822b" };
        let (label, baseline) = (label.replace('`', ""), y + 15);
        lines.extend([
            format!("<text x='{}' y='{baseline}' text-anchor='end'>{label}</text>", LEFT - 8.0),
            format!("<rect x='{LEFT}' y='{y}' width='{bar:.0}' height='20' fill='#{colour}'/>"),
            format!("<path d='M{:.0} {}v26' stroke='black' stroke-width='2'/>", LEFT + mark, y - 3),
            format!(
                "<text x='{}' y='{baseline}' fill='white' font-weight='bold'>{ratio}</text>",
                LEFT + 6.0
            ),
        ]);
    }
    lines.extend((0..8).map(|times| {
        let x = LEFT + f64::from(times) * UNIT;
        format!(
            "<text x='{x}' y='{}' text-anchor='middle' fill='#555'>{times}x</text>",
            bottom + 14
        )
    }));
    Ok(lines.join("\n") + "\n</svg>")
}
