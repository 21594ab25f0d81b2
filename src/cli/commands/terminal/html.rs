//! A page as one HTML file that needs nothing else, and runs and fetches nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    inert,
    page::{Block, Field, Page, Table, Tone},
};

pub fn render(page: &Page, title: &str) -> String {
    let is_item = |block: &Block| matches!(block, Block::Item(_));
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (inert(title)) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                main {
                    h1 { (inert(title)) }
                    @for run in page.0.chunk_by(|a, b| is_item(a) && is_item(b)) {
                        @if is_item(&run[0]) { ul { @for item in run { (block(item)) } } } @else { (block(&run[0])) }
                    }
                }
            }
        }
    };
    markup.into_string()
}

fn block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Heading(text) => h2 { (inert(text)) },
            Block::Verdict(tone, word, detail) => p.verdict.(class(*tone)) { strong { (word) } " " (inert(detail)) },
            Block::Line(text) => p { (inert(text)) },
            Block::Item(text) => li { (inert(text)) },
            Block::Gap => {},
            Block::Table(content) => div.scroll tabindex="0" { (table(content)) },
        }
    }
}

fn table(Table { columns, rows }: &Table) -> Markup {
    html! {
        table {
            thead { tr { @for column in columns { th.number[column.is_numeric] scope="col" { (inert(&column.heading)) } } } }
            tbody {
                @for row in rows {
                    tr { @for (field, column) in row.iter().zip(columns) { (cell(field, column.is_numeric)) } }
                }
            }
        }
    }
}

fn cell(Field { text, tone, bar }: &Field, is_numeric: bool) -> Markup {
    html! {
        td.(class(*tone)).number[is_numeric].gauge[bar.is_some()] {
            @if let Some(share) = bar { span.bar { span style=(format!("width:{:.0}%", share * 100.0)) {} } }
            (inert(text))
        }
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    }
}
