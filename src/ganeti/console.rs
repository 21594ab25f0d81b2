//! Standard output and error. Whatever came from a file is made harmless before it reaches a terminal.

use std::io::{self, Write};

use super::Error;

/// A reader that has gone away is no error.
pub fn print(text: &str) -> Result<(), Error> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::from(error).in_file("standard output")),
        _ => Ok(()),
    }
}

pub fn note(text: &str) {
    let harmless = |character: char| match character {
        '\n' => character.to_string(),
        _ if character.is_control() => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr(), "{}", text.trim_end().chars().map(harmless).collect::<String>());
}

pub fn warn(text: &str) {
    note(&format!("Warning: {text}"));
}
