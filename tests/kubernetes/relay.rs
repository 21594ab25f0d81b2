//! A TCP relay on loopback that a test can cut and mend.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub struct Relay {
    pub address: String,
    /// The open connections, or `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap().to_string(), open: Arc::default() };
        relay.mend();
        let (open, target) = (relay.open.clone(), target.to_owned());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Some(open) = open.lock().unwrap().as_mut() {
                    let far = TcpStream::connect(&target).unwrap();
                    pump(&near, &far);
                    pump(&far, &near);
                    open.extend([near, far]);
                }
            }
        });
        relay
    }

    pub fn cut(&self) {
        for stream in self.open.lock().unwrap().take().into_iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
