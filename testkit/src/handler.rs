//! An app's HTTP handler, whose every request a test looks at and answers by hand.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::Value;

use crate::eventually;

pub struct Handler(TcpListener);

/// Dropping it breaks its connection.
pub struct Pushed {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    connection: BufReader<TcpStream>,
}

impl Handler {
    /// Port 0 picks one.
    pub fn on_port(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Handler(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// The next request, if one is there. A connection that only looks whether it listens is passed over.
    pub fn try_request(&self) -> Option<Pushed> {
        std::iter::from_fn(|| self.0.accept().ok()).find_map(|(connection, _)| {
            connection.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            let mut connection = BufReader::new(connection);
            let mut lines =
                (&mut connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let path = lines.next()?.split(' ').nth(1)?.to_owned();
            let header = |line: String| {
                line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()))
            };
            let headers = BTreeMap::from_iter(lines.filter_map(header));
            let mut body = vec![0; headers["content-length"].parse().unwrap()];
            connection.read_exact(&mut body).unwrap();
            Some(Pushed { path, headers, body: serde_json::from_slice(&body).unwrap(), connection })
        })
    }

    #[track_caller]
    pub fn request(&self) -> Pushed {
        eventually("a delivery", || self.try_request())
    }
}

impl Pushed {
    /// `head` is the status, and then any headers on lines of their own.
    pub fn answer(mut self, head: &str, body: &str) {
        let head = String::from_iter(head.lines().map(|line| format!("{line} \r\n")));
        let reply = format!(
            "HTTP/1.1 {head}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.connection.get_mut().write_all(reply.as_bytes()).unwrap();
    }

    /// Waits until the sender has closed the request.
    #[track_caller]
    pub fn until_closed(mut self) {
        assert_eq!(self.connection.read(&mut [0]).unwrap(), 0);
    }
}
