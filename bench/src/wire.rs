//! Bare sockets, so that the client costs as little as it can.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::records::record;

pub struct Wire {
    pub socket: BufReader<TcpStream>,
    line: String,
    bytes: Vec<u8>,
}

impl Wire {
    pub fn open(port: usize) -> Result<Wire> {
        Wire::over(TcpStream::connect(("127.0.0.1", u16::try_from(port)?))?)
    }

    pub fn over(socket: TcpStream) -> Result<Wire> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Wire {
            socket: BufReader::with_capacity(64 << 10, socket),
            line: String::new(),
            bytes: Vec::new(),
        })
    }

    pub fn many(port: usize, count: usize) -> Result<Vec<Wire>> {
        (0..count).map(|_| Wire::open(port)).collect()
    }

    pub fn send(&mut self, text: &str) -> Result<()> {
        Ok(self.socket.get_mut().write_all(text.as_bytes())?)
    }

    pub fn line(&mut self) -> Result<&str> {
        self.line.clear();
        ensure!(self.socket.read_line(&mut self.line)? > 0, "the server closed the connection");
        Ok(self.line.trim_end())
    }

    pub fn bytes(&mut self, count: usize) -> Result<&[u8]> {
        self.bytes.resize(count, 0);
        self.socket.read_exact(&mut self.bytes)?;
        Ok(&self.bytes)
    }

    /// The body of an HTTP success.
    pub fn reply(&mut self) -> Result<&[u8]> {
        let is_success = self.line()?.starts_with("HTTP/1.1 20");
        let body = self.body()?;
        ensure!(is_success, "a request failed: {}", String::from_utf8_lossy(body));
        Ok(body)
    }

    /// The body of a request or a reply whose first line has been read.
    pub fn body(&mut self) -> Result<&[u8]> {
        let mut length = 0;
        while !self.line()?.is_empty() {
            if let Some(digits) = self.line.strip_prefix("content-length: ") {
                length = digits.trim_end().parse()?;
            }
        }
        self.bytes(length)
    }

    pub fn call(&mut self, request: &str) -> Result<&[u8]> {
        self.send(request)?;
        self.reply()
    }
}

/// A request to the topic `bench`.
pub fn post(path: &str, body: &str) -> String {
    post_to(&format!("/v0/topics/bench{path}"), body)
}

pub fn post_to(path: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "POST {path} HTTP/1.1\r\nHost: b\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: b\r\n\r\n")
}

/// An append of these records, each given by its fields.
pub fn append_each(records: impl Iterator<Item = String>) -> String {
    let records = Vec::from_iter(records.map(|fields| format!("{{{fields}}}")));
    post("?return_seqs=false", &format!(r#"{{"records":[{}]}}"#, records.join(",")))
}

/// An append of so many new records.
pub fn append(count: usize) -> String {
    append_each((0..count).map(|_| format!(r#""data":{}"#, record())))
}

pub fn append_one(record: &str) -> String {
    append_each([format!(r#""data":{record}"#)].into_iter())
}

/// A command to Valkey.
pub fn command(words: &[&str]) -> String {
    words.iter().fold(format!("*{}\r\n", words.len()), |text, word| {
        text + "$" + &word.len().to_string() + "\r\n" + word + "\r\n"
    })
}

/// A pipeline that adds so many new records to Valkey's stream.
pub fn xadd(count: usize) -> String {
    (0..count).map(|_| command(&["XADD", "bench", "*", "data", &record()])).collect()
}
