//! A short way for the one line that every request logs. It costs less than the library's.
//! Every other line is formatted by the library, and written at once.

use std::{
    io::{self, BufWriter, Stderr, Write},
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tracing::{Event, Metadata};
use tracing_serde::fields::AsMap;
use tracing_subscriber::{Registry, fmt::format::*, fmt::*};

/// The name of the event.
pub const REQUEST_LINE: &str = "request";
/// A request's line that follows another this closely waits for [`flush_log`].
const CLOSELY: Duration = Duration::from_micros(100);

static LOG: LazyLock<Mutex<(BufWriter<Stderr>, Instant)>> =
    LazyLock::new(|| (BufWriter::new(io::stderr()), Instant::now()).into());

/// Call it whenever a thread runs out of work, and at the end. There is nowhere left to report a failure to log.
pub fn flush_log() {
    let _ = Log::default().flush();
}

#[derive(Default)]
pub(super) struct Log {
    may_wait: bool,
}

impl MakeWriter<'_> for Log {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self::default()
    }

    fn make_writer_for(&self, event: &Metadata) -> Self {
        Self { may_wait: event.name() == REQUEST_LINE }
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let ((out, last), now) = (&mut *LOG.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        out.write_all(line)?;
        let waits = now - std::mem::replace(last, now) < CLOSELY && self.may_wait;
        if waits { Ok(line.len()) } else { out.flush().map(|()| line.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        LOG.lock().unwrap_or_else(PoisonError::into_inner).0.flush()
    }
}

pub(super) struct JsonLines(pub Format<Json>);

impl FormatEvent<Registry, JsonFields> for JsonLines {
    fn format_event(&self, of: &FmtContext<Registry, JsonFields>, mut out: Writer, event: &Event) -> std::fmt::Result {
        if event.metadata().name() != REQUEST_LINE {
            return self.0.format_event(of, out, event);
        }
        let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        let fields = serde_json::to_string(&event.field_map()).map_err(|_| std::fmt::Error)?;
        writeln!(out, r#"{{"timestamp":"{time}","level":"INFO",{}"#, &fields[1..])
    }
}
