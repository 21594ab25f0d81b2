//! A page as lines and aligned tables, with colour where the terminal and `NO_COLOR` allow it.

use comfy_table::{Cell, CellAlignment, Color, presets};
use console::style;

use super::{
    inert,
    page::{Block, Field, Page, Table, Tone},
};

const BAR_WIDTH: usize = 10;

pub fn render(page: &Page) -> String {
    let lines = page.0.iter().map(|block| match block {
        Block::Heading(text) => style(inert(text)).bold().to_string(),
        Block::Verdict(tone, word, detail) => {
            let word = match tone {
                Tone::Plain => style(word),
                Tone::Good => style(word).green(),
                Tone::Doubtful => style(word).yellow(),
                Tone::Bad => style(word).red(),
            };
            format!("{}: {}", word.bold(), inert(detail))
        }
        Block::Line(text) => inert(text),
        Block::Item(text) => format!("- {}", inert(text)),
        Block::Gap => String::new(),
        Block::Table(table) => aligned(table),
    });
    lines.map(|line| line + "\n").collect()
}

fn aligned(Table { columns, rows }: &Table) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).force_no_tty();
    if console::colors_enabled() {
        table.enforce_styling().style_text_only();
    }
    table.set_header(columns.iter().map(|column| inert(&column.heading).to_uppercase()));
    for (drawn, column) in table.column_iter_mut().zip(columns) {
        drawn.set_padding((0, 2));
        drawn.set_cell_alignment(if column.is_numeric { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.add_rows(rows.iter().map(|row| Vec::from_iter(row.iter().map(cell))));
    table.trim_fmt()
}

fn cell(Field { text, tone, bar }: &Field) -> Cell {
    let cell = Cell::new(match bar.map(|share| (share * BAR_WIDTH as f64).round() as usize) {
        Some(filled) => format!("{}{} {text:>4}", "█".repeat(filled), "░".repeat(BAR_WIDTH - filled)),
        None => inert(text),
    });
    match tone {
        Tone::Plain => cell,
        Tone::Good => cell.fg(Color::DarkGreen),
        Tone::Doubtful => cell.fg(Color::DarkYellow),
        Tone::Bad => cell.fg(Color::DarkRed),
    }
}
