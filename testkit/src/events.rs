//! A client of server-sent events.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::Value;

/// An open stream of server-sent events. Dropping it hangs up.
pub struct Events {
    /// The status line and the headers, in lower case.
    pub head: String,
    pub heartbeats: u64,
    /// How long it waits for an event while only heartbeats come.
    pub patience: Duration,
    connection: BufReader<TcpStream>,
}

#[derive(Debug)]
pub struct Event {
    pub name: String,
    pub id: Option<String>,
    pub data: Value,
}

impl Events {
    pub fn open(port: u16, path: &str) -> Self {
        Events::resume(port, path, "")
    }

    pub fn resume(port: u16, path: &str, last_id: &str) -> Self {
        let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
        connection.set_read_timeout(Some(crate::PATIENCE)).unwrap();
        // Version 1.0 gets the body without chunks.
        write!(connection, "GET {path} HTTP/1.0\r\nLast-Event-ID: {last_id}\r\n\r\n").unwrap();
        let mut events = Events {
            head: String::new(),
            heartbeats: 0,
            patience: crate::PATIENCE,
            connection: BufReader::new(connection),
        };
        events.head = events.paragraph().join("\n").to_lowercase();
        assert!(events.head.contains(" 200 "), "{}", events.head);
        events
    }

    /// Waits until something has arrived, and leaves it unread.
    pub fn until_more(&mut self) {
        self.connection.fill_buf().unwrap();
    }

    /// The lines up to the next empty one.
    pub fn paragraph(&mut self) -> Vec<String> {
        (&mut self.connection)
            .split(b'\n')
            // A stream that is cut off can end inside a character.
            .map(|line| String::from_utf8_lossy(line.unwrap().trim_ascii_end()).into_owned())
            .take_while(|line| !line.is_empty())
            .collect()
    }
}

impl Iterator for Events {
    type Item = Event;

    /// The next event, passing over comments and settings.
    fn next(&mut self) -> Option<Event> {
        let started = Instant::now();
        while started.elapsed() < self.patience {
            let lines = Some(self.paragraph()).filter(|lines| !lines.is_empty())?;
            let field =
                |name| lines.iter().find_map(|line| Some(line.strip_prefix(name)?.to_owned()));
            self.heartbeats += u64::from(field(": hb ").is_some());
            if let Some((name, data)) = field("event: ").zip(field("data: ")) {
                return Some(Event {
                    name,
                    id: field("id: "),
                    data: serde_json::from_str(&data).unwrap(),
                });
            }
        }
        panic!("only heartbeats came");
    }
}
