//! Where log lines go: straight to standard error, until there are so many that a system call for each would cost
//! as much as a placement. Then they are written together, ten times a second.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

const TICK: Duration = Duration::from_millis(100);
const PROMPT_LINES_PER_TICK: usize = 200;
const MOST_HELD_BYTES: usize = 1 << 16;

#[derive(Default)]
pub struct LogSink(Mutex<Held>);

#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    lines_this_tick: usize,
    was_busy: bool,
}

impl Held {
    fn write_out(&mut self) {
        // There is nowhere left to report a failure to log.
        let _ = io::stderr().write_all(&self.bytes);
        self.bytes.clear();
    }
}

impl LogSink {
    pub(super) fn start() -> Arc<Self> {
        let sink = Arc::new(Self::default());
        let ticking = sink.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(TICK);
                ticking.drain();
            }
        });
        sink
    }

    pub fn drain(&self) {
        let mut held = self.held();
        held.write_out();
        held.was_busy = std::mem::take(&mut held.lines_this_tick) > PROMPT_LINES_PER_TICK;
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for &LogSink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut held = self.held();
        held.bytes.extend_from_slice(line);
        held.lines_this_tick += 1;
        let is_quiet = !held.was_busy && held.lines_this_tick <= PROMPT_LINES_PER_TICK;
        if is_quiet || held.bytes.len() >= MOST_HELD_BYTES {
            held.write_out();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.drain();
        Ok(())
    }
}
