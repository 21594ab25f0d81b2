//! Request lines that come in a burst share one write. A system call for each, under standard error's lock, costs
//! about 7% of the rate of placements.

use std::{
    io::{self, BufWriter, Stderr, Write},
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

const BURST: Duration = Duration::from_micros(400);

/// The lines that wait, and when the last were written.
static HELD: LazyLock<Mutex<(BufWriter<Stderr>, Instant)>> =
    LazyLock::new(|| Mutex::new((BufWriter::new(io::stderr()), Instant::now())));

pub struct Burst;

impl Write for Burst {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (held, written_at) = &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner);
        held.write_all(line)?;
        if written_at.elapsed() > BURST {
            *written_at = Instant::now();
            held.flush()?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).0.flush()
    }
}

/// To be called whenever an async thread falls idle, and at exit. There is nowhere to report a failure to log.
pub fn flush_log() {
    let _ = Burst.flush();
}
