//! `top`: a view of the topics that redraws itself, with the most urgent first.

use std::cmp::Reverse;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::list::{Everywhere, group_table, groups_of, topic_table};
use super::survey::{Seen, Survey};
use crate::human;
use crate::output::{self, Format, Output, Status, plain};
use crate::reach::Place;

/// As long as a loss keeps its alert firing.
const RECENT_MS: u64 = 900_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    scope: Everywhere,

    /// Seconds between views
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,

    /// Stop after this many views
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let everywhere = arguments.scope.all_namespaces;
    let survey = Survey::of(place, everywhere, None).await?;
    let mut views = 0;
    loop {
        let mut seen = survey
            .take()
            .await
            .unwrap_or_else(|error| Seen { failures: vec![error], ..Seen::default() });
        seen.looks.sort_by_key(|it| {
            Reverse((
                urgency(it.last_loss_ts(), it.seconds_to_loss()),
                it.activity.records_per_second as u64,
            ))
        });
        if output.0.is_none() && io::stdout().is_terminal() {
            draw(&seen, everywhere)?;
        } else {
            output::print((output.0 == Some(Format::Yaml)).then_some("---"))?;
            output.show(&json!({"items": seen.looks}), || view(&seen, everywhere, usize::MAX))?;
            seen.report_failures();
        }
        views += 1;
        if arguments.count == Some(views) {
            return Ok(Status::failed_if(!seen.failures.is_empty()));
        }
        tokio::time::sleep(Duration::from_secs(arguments.interval)).await;
    }
}

fn urgency(
    last_loss_ts: Option<u64>,
    seconds_to_loss: Option<f64>,
) -> (bool, Option<Reverse<u64>>) {
    let is_losing = last_loss_ts > Some(human::now_ms().saturating_sub(RECENT_MS));
    (is_losing, seconds_to_loss.map(|it| Reverse(it as u64)))
}

/// Groups get half of the height if they need it.
fn view(seen: &Seen, everywhere: bool, height: usize) -> Vec<String> {
    let mut groups = groups_of(&seen.looks);
    groups.sort_by_key(|it| Reverse(urgency(it.item.last_loss_ts, it.item.seconds_to_loss)));
    let counts = [
        human::count(seen.looks.len() as u64, "topic"),
        human::count(groups.len() as u64, "group"),
    ];
    let mut lines = vec![format!("{}   {}", human::time(human::now_ms()), counts.join(", "))];
    lines.extend(topic_table(&seen.looks, everywhere));
    if !groups.is_empty() {
        lines.truncate(height - (groups.len() + 2).min(height / 2));
        lines.push(String::new());
        lines.extend(group_table(&groups, everywhere));
    }
    lines.push(String::new());
    lines.truncate(height);
    lines
}

fn draw(seen: &Seen, everywhere: bool) -> Result<()> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_row > 0);
    let (height, width) = size.map_or((24, 132), |it| (it.ws_row.into(), it.ws_col.into()));
    let mut lines =
        Vec::from_iter(seen.failures.iter().take(3).map(|error| format!("error: {error:#}")));
    lines.extend(view(seen, everywhere, usize::saturating_sub(height, lines.len() + 1)));
    let fitted = lines.iter().map(|line| {
        String::from_iter(plain(line).chars().take(usize::saturating_sub(width, 1))) + "\x1b[K\n"
    });
    // Written over the last view, since clearing first would flicker.
    let mut stdout = io::stdout();
    write!(stdout, "\x1b[H{}\x1b[J", String::from_iter(fitted))?;
    Ok(stdout.flush()?)
}
