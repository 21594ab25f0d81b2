use std::{io, path::PathBuf};

/// Why a command gives no answer. A request that does not fit is an answer, not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    /// `key` is a path such as `nodes.n1.free_memory`.
    #[error("{key}: {cause}")]
    Key { key: String, cause: String },
    #[error("{flag}: {cause}")]
    Flag { flag: &'static str, cause: String },
    #[error("{}: {source}", path.display())]
    InFile { path: PathBuf, source: Box<Self> },
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    pub(super) fn key(key: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Key { key: key.into(), cause: cause.into() }
    }

    pub(super) fn flag(flag: &'static str) -> impl Fn(String) -> Self {
        move |cause| Self::Flag { flag, cause }
    }

    pub(super) fn in_file(self, path: impl Into<PathBuf>) -> Self {
        Self::InFile { path: path.into(), source: Box::new(self) }
    }
}
