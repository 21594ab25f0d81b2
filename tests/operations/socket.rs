//! HTTP by hand, for clients that misbehave.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::support::Api;

pub struct Socket(pub TcpStream);

impl Socket {
    pub fn open(api: &Api, first_words: &str) -> Self {
        let stream = TcpStream::connect(api.url.split_once("://").unwrap().1).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let mut socket = Self(stream);
        socket.send(first_words);
        socket
    }

    /// Sends a POST's headers, with `more` of them, and none of its body.
    pub fn posting(api: &Api, path: &str, length: usize, more: &str) -> Self {
        Self::open(api, &format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n"))
    }

    pub fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    /// Reads a reply's headers, and returns its status.
    pub fn status(&mut self) -> u16 {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") {
            self.0.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        String::from_utf8(head).unwrap().split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// All that the server sends until it closes the connection.
    pub fn rest(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }
}
