//! `status`, `list` and `unlock`.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use console::Term;
use redis_synchronized::{Client, Error, ErrorKind, State, Status};
use serde::Serialize;

use crate::args::{Format, Server};
use crate::exit::{self, Failure, Outcome};
use crate::output::{self, LiveLine, json, print};
use crate::view::{self, Lock};

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);
const WATCH_PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn status(client: &Client, key: &str, format: Format) -> Outcome {
    let status = client.status(key)?;
    print(match format.json {
        true => json(&Lock::from(&status)),
        false => view::details(&status),
    })?;
    Ok(exit::OK)
}

pub(crate) fn list(client: &Client, prefix: &str, format: Format) -> Outcome {
    let result = ScanResult::scan(client, prefix)?;
    print(result.render(format))?;
    if result.locks.is_empty() && prefix.ends_with('*') {
        output::warn("the prefix is plain text, not a pattern; leave the * out");
    }
    Ok(result.report_gaps())
}

pub(crate) fn watch(server: &Server, prefix: &str, format: Format) -> Outcome {
    let mut client = server.observer()?;
    let screen = Some(Term::stdout()).filter(|it| it.is_term() && !format.json);
    loop {
        let result = ScanResult::scan(&client, prefix)?;
        let text = result.render(format);
        match &screen {
            Some(screen) => redraw(screen, &text)?,
            None => print(text)?,
        }
        let status = result.report_gaps();
        thread::sleep(WATCH_PERIOD);
        if status != exit::OK {
            // A failover may have moved the primaries.
            client = server.observer().unwrap_or(client);
        }
    }
}

/// Shows as much of `text` as fits, so that the header stays in sight.
fn redraw(screen: &Term, text: &str) -> Result<(), Failure> {
    let (height, width) = screen.size();
    let mut lines = text.lines();
    let shown = lines.by_ref().take(height.saturating_sub(3).into());
    let mut page: String = shown
        .map(|line| console::truncate_str(line, width.into(), "...").into_owned() + "\n")
        .collect();
    if let hidden @ 1.. = lines.count() {
        page += &format!("and {hidden} more\n");
    }
    screen.clear_screen()?;
    Ok(print(page)?)
}

/// All the locks that could be found, and why others may be missing.
#[derive(Default)]
struct ScanResult {
    locks: Vec<Status>,
    failures: Vec<Error>,
    denied: usize,
    first_denial: Option<Error>,
}

impl ScanResult {
    fn scan(client: &Client, prefix: &str) -> Result<Self, Error> {
        let (mut result, mut scanned) = (Self::default(), 0);
        let (mut line, mut shown) = (LiveLine::default(), Instant::now());
        for page in client.list(prefix)? {
            match page {
                Ok(page) => {
                    scanned += page.scanned;
                    result.locks.extend(page.locks);
                    result.denied += page.denied.len();
                    result.first_denial = result.first_denial.or(page.denied.into_iter().next());
                }
                Err(error) => result.failures.push(error),
            }
            if shown.elapsed() >= PROGRESS_PERIOD {
                let found = result.locks.len();
                line.show(&format!("scanning: {found} locks among {scanned} keys"));
                shown = Instant::now();
            }
        }
        result.locks.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(result)
    }

    fn render(&self, format: Format) -> String {
        match format.json {
            true => json(&Vec::from_iter(self.locks.iter().map(Lock::from))),
            false => view::overview(&self.locks),
        }
    }

    fn report_gaps(self) -> u8 {
        if let Some(first) = self.first_denial {
            let denied = self.denied;
            output::warn(format!("keys left out as unreadable: {denied}; the first is {first}"));
        }
        let failures = self.failures.into_iter();
        let statuses = failures.map(|error| Failure::from(error).report());
        statuses.fold(exit::OK, u8::max)
    }
}

pub(crate) fn unlock(client: &Client, key: &str, yes: bool, format: Format) -> Outcome {
    /// The JSON output of `unlock`.
    #[derive(Serialize)]
    struct Unlocked<'a> {
        unlocked: bool,
        seen: Lock<'a>,
    }

    let seen = client.status(key)?;
    let is_latch = matches!(seen.state, State::Latch { .. });
    let held = is_latch || !seen.holders.is_empty();
    if held && !yes {
        confirm(&seen)?;
    } else if !format.json {
        print(view::details(&seen))?;
    }
    let unlocked = client.force_unlock(&seen)?;
    if format.json {
        let seen = Lock::from(&seen);
        print(json(&Unlocked { unlocked, seen }))?;
    } else if unlocked {
        print("unlocked\n")?;
    }
    if held && !unlocked {
        let change = if is_latch { "the latch has changed" } else { "that holder has left" };
        let message = format!("{change} since, so nothing was removed; look again");
        return Err(Error::new(ErrorKind::Busy, key, message).into());
    }
    Ok(exit::OK)
}

fn confirm(seen: &Status) -> Result<(), Failure> {
    write!(io::stderr(), "{}", view::details(seen))?;
    if !io::stdin().is_terminal() {
        let message = "there is no terminal to ask on; give --yes to unlock";
        return Err(Failure::new(exit::USAGE, message));
    }
    let consequence = match seen.state {
        State::Done { .. } => "The job will run again.",
        State::Latch { .. } => "Every name will have to count again.",
        _ => "A live holder works on until its next renewal.",
    };
    write!(io::stderr(), "{consequence} Unlock? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new(exit::NO, "left as it is")),
    }
}
