//! A proxy between a server and Postgres, which fails on cue.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

#[derive(Clone, Copy)]
pub enum Fault {
    /// Drops the reply to the next commit of a write, and its connection.
    LoseCommitReply,
    /// Hangs once Postgres has granted a pool's lock.
    HangWithLock,
}

#[derive(Default)]
struct State {
    armed: Option<Fault>,
    is_hung: bool,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Proxy {
    pub fn to(database_url: &str) -> Self {
        let target = database_url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = database_url.replace(&target, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
        let proxy = Self { url, shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let database = TcpStream::connect(&target).unwrap();
                for (from, to) in [(&client, &database), (&database, &client)] {
                    let (from, to, shared) = (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || forward(from, to, &shared));
                }
            }
        });
        proxy
    }

    pub fn arm(&self, fault: Fault) {
        self.shared.0.lock().unwrap().armed = Some(fault);
    }

    pub fn has_fired(&self) -> bool {
        self.shared.0.lock().unwrap().armed.is_none()
    }

    /// While it hangs it keeps its connections open, and holds back what they carry.
    pub fn set_hung(&self, is_hung: bool) {
        self.shared.0.lock().unwrap().is_hung = is_hung;
        self.shared.1.notify_all();
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, (state, changed): &(Mutex<State>, Condvar)) {
    const IDLE: &[u8] = b"Z\0\0\0\x05I";
    const IN_TRANSACTION: &[u8] = b"Z\0\0\0\x05T";
    let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        let bytes = &buffer[..length];
        let says = |words: &str| bytes.windows(words.len()).any(|window| window == words.as_bytes());
        let mut state = state.lock().unwrap();
        match state.armed {
            Some(Fault::LoseCommitReply) if bytes.ends_with(IDLE) && (says("INSERT 0 1\0") || says("COMMIT\0")) => {
                state.armed = None;
                break;
            }
            Some(Fault::HangWithLock) if bytes.ends_with(IN_TRANSACTION) && says("pg_advisory_xact_lock") => {
                *state = State { armed: None, is_hung: true };
            }
            _ => {}
        }
        drop(changed.wait_while(state, |state| state.is_hung).unwrap());
        if length == 0 || to.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
