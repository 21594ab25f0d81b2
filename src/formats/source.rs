//! A file's bytes as text.

use std::{fmt::Display, io::Read, path::Path, sync::OnceLock};

use encoding_rs::{Encoding, UTF_8};

use super::{Error, quoted};

const BINARY_SIGNATURES: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "this is a workbook or a zip archive; save the sheet as CSV"),
    (b"\xD0\xCF\x11\xE0", "this is an Excel workbook; save the sheet as CSV"),
    (b"\x1F\x8B", "this is compressed with gzip; unpack it, or pipe it through zcat"),
];

pub struct Source {
    pub name: String,
    /// Every line ends with a bare line feed.
    pub(super) text: String,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    /// `-` is standard input. A byte-order mark overrides `encoding`.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self, Error> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let mut source = Self { name, text: String::new(), line_starts: OnceLock::new() };
        let mut bytes = Vec::new();
        let outcome = match is_stdin {
            true => std::io::stdin().read_to_end(&mut bytes),
            false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        outcome.map_err(|error| source.fault(None, format!("cannot be read: {error}")))?;
        source.text = source.decode(&bytes, encoding.unwrap_or(UTF_8))?;
        Ok(source)
    }

    fn decode(&self, bytes: &[u8], encoding: &'static Encoding) -> Result<String, Error> {
        if let Some((_, advice)) = BINARY_SIGNATURES.iter().find(|(signature, _)| bytes.starts_with(signature)) {
            return Err(self.fault(None, advice));
        }
        let (text, encoding, is_malformed) = encoding.decode(bytes);
        let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() };
        let first_line_with = |mark: char| text.lines().zip(1..).find(|(line, _)| line.contains(mark));
        if is_malformed && let Some((line, number)) = first_line_with(char::REPLACEMENT_CHARACTER) {
            let advice = "save the file as UTF-8, or name its encoding, as in --encoding windows-1252";
            return Err(self.fault(number, format!("{} is not valid {}; {advice}", quoted(line), encoding.name())));
        }
        if let Some((line, number)) = first_line_with('\0') {
            let advice = "if the file is UTF-16 without a byte-order mark, give --encoding utf-16le";
            return Err(self.fault(number, format!("{} holds a NUL character; {advice}", quoted(line))));
        }
        if text.trim().is_empty() {
            return Err(self.fault(None, "it is empty"));
        }
        Ok(text)
    }

    pub(super) fn fault(&self, line: impl Into<Option<usize>>, cause: impl Display) -> Error {
        Error { file: self.name.clone(), line: line.into(), cause: cause.to_string() }
    }

    /// The text from the start of a line, counted from 1, to the end of the file.
    pub(super) fn text_from(&self, line: usize) -> &str {
        let ends = || self.text.match_indices('\n').map(|(index, _)| index + 1);
        let starts = self.line_starts.get_or_init(|| [0].into_iter().chain(ends()).collect());
        &self.text[starts[line.clamp(1, starts.len()) - 1]..]
    }

    /// What a line holds around a column, for a message.
    pub(super) fn excerpt(&self, line: usize, column: usize) -> String {
        let text = self.text_from(line).lines().next().unwrap_or_default();
        quoted(text.chars().skip(column.saturating_sub(40)).take(80).collect::<String>().trim_matches(' '))
    }
}
