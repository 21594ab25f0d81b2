//! A file's content: text, or the bytes of a workbook.

use std::{fmt::Display, io::Read, path::Path, sync::OnceLock};

use encoding_rs::{Encoding, UTF_8};

use super::{Error, quoted};

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Of `.xls`, and of any Excel workbook that has a password.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0";

pub struct Source {
    pub name: String,
    /// Every line ends with a bare line feed.
    pub text: String,
    pub(super) workbook: Option<Vec<u8>>,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    /// `-` is standard input. A byte-order mark overrides `encoding`.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self, Error> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let mut source = Self { name, text: String::new(), workbook: None, line_starts: OnceLock::new() };
        let mut bytes = Vec::new();
        let outcome = match is_stdin {
            true => std::io::stdin().read_to_end(&mut bytes),
            false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        outcome.map_err(|error| source.fault(None, format!("cannot be read: {error}")))?;
        if bytes.starts_with(ZIP_SIGNATURE) {
            return Ok(Self { workbook: Some(bytes), ..source });
        }
        if bytes.starts_with(COMPOUND_FILE_SIGNATURE) {
            return Err(source.fault(None, "this workbook is .xls or has a password; save it as .xlsx without one"));
        }
        let (text, encoding, is_malformed) = encoding.unwrap_or(UTF_8).decode(&bytes);
        if is_malformed {
            let advice = "save it as UTF-8, or name its encoding, as in --encoding windows-1252";
            return Err(source.fault(None, format!("it is not valid {} text; {advice}", encoding.name())));
        }
        source.text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() };
        if source.text.trim().is_empty() {
            return Err(source.fault(None, "it is empty"));
        }
        Ok(source)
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
