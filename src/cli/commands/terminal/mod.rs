//! Everything that the commands print. Text passes through [`inert`] on its way, so names cannot steer a terminal.

pub mod html;
mod page;
mod spreadsheet;
mod text;
mod units;

use std::{
    io::{self, Write},
    time::Duration,
};

use clap::{Args, ValueEnum};
use console::style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use page::{Page, Table, Tone, bar};
use serde::Serialize;
pub use units::{age, count, percent, share};

use super::{Answer, Result};
use crate::{client, wire::Problem};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "text", alias = "wide")]
    Table,
    Json,
    Yaml,
    Csv,
}

#[derive(Args)]
pub struct Output {
    /// JSON and YAML hold the API's own reply, and CSV the tables
    #[arg(short, long, alias = "format", value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    /// The same as -o json
    #[arg(long, hide = true)]
    json: bool,
}

impl Output {
    pub fn is_csv(&self) -> bool {
        self.output == Format::Csv && !self.json
    }

    /// Prints the reply itself, or what `draw` makes of it.
    pub fn show(&self, reply: &impl Serialize, draw: impl FnOnce(&mut Page)) -> io::Result<()> {
        if self.json || matches!(self.output, Format::Json | Format::Yaml) {
            return print_data(reply, self.output);
        }
        let mut page = Page::default();
        draw(&mut page);
        print(&if self.is_csv() { spreadsheet::render(&page)? } else { text::render(&page) })
    }

    /// Sorts a refusal, which is an answer, from a failure to ask. `None` means that it was refused, and shown.
    pub fn unless_refused<T>(&self, reply: std::result::Result<T, client::Error>) -> Result<Option<T>> {
        match reply {
            Err(client::Error::Problem(problem)) if is_refusal(&problem) => {
                self.show(&problem, |page| {
                    page.verdict(Tone::Bad, "REFUSED", &problem.detail);
                    if problem.remedy.is_some() {
                        page.line("`plimsoll repair --for FILE` finds the moves, or the nodes, that would make room.");
                    }
                })?;
                Ok(None)
            }
            other => Ok(Some(other?)),
        }
    }

    /// Shows a reply that leaves nothing to object to.
    pub fn done(&self, reply: &impl Serialize, draw: impl FnOnce(&mut Page)) -> Result {
        self.show(reply, draw)?;
        Ok(Answer::Yes)
    }
}

fn is_refusal(problem: &Problem) -> bool {
    ["refused", "quota_exceeded", "none_ready"].contains(&problem.code.as_str())
}

/// As YAML if that is asked for, and otherwise as JSON.
pub fn print_data(value: &impl Serialize, format: Format) -> io::Result<()> {
    let text = match format {
        Format::Yaml => serde_saphyr::to_string(value).map_err(io::Error::other)?,
        Format::Json | Format::Table | Format::Csv => serde_json::to_string_pretty(value)? + "\n",
    };
    // JSON lets some controls stand unescaped in its strings.
    print(&escape(&text, |c| c != '\n' && steers_terminal(c)))
}

/// A reader that has gone, such as `head`, is no error, and the exit status still gives the answer.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// `NO_COLOR` also wins over `CLICOLOR_FORCE`, which the `console` crate would put first.
pub fn honour_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(style("warning:").yellow(), warning));
}

pub fn note(notes: &[String]) {
    notes.iter().for_each(|note| tell(style("note:").cyan(), note));
}

pub fn error(message: &str) {
    tell(style("error:").red(), message);
}

fn tell(tag: console::StyledObject<&str>, message: &str) {
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(io::stderr(), "{} {}", tag.bold().for_stderr(), inert(message));
}

/// Controls, and the marks that reorder text.
fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn inert(text: &str) -> String {
    escape(text, steers_terminal)
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { escaped.push_str(&format!("\\u{:04x}", u32::from(c))) } else { escaped.push(c) }
    }
    escaped
}

/// Drawn on standard error if that is a terminal, and cleared when it is dropped. Without a length it is a spinner.
pub fn progress(message: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {human_pos}/{human_len} {elapsed}"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}
