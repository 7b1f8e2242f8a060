//! NATS JetStream, with one stream on files.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::flood::server_cpu_seconds;
use crate::records::{RECORD_BYTES, record};
use crate::wire::Wire;

const PAGE: usize = 1000;

struct Client {
    wire: Wire,
    inbox: String,
}

impl Client {
    fn open(port: usize, number: usize) -> Result<Client> {
        let mut wire = Wire::open(port)?;
        let inbox = format!("inbox.{number}");
        wire.send(&format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n"))?;
        Ok(Client { wire, inbox })
    }

    fn request(&self, subject: &str, body: &str) -> String {
        format!("PUB {subject} {} {}\r\n{body}\r\n", self.inbox, body.len())
    }

    fn message(&mut self) -> Result<&[u8]> {
        loop {
            let line = self.wire.line()?;
            ensure!(!line.starts_with("-ERR"), "NATS said {line}");
            if line == "PING" {
                self.wire.send("PONG\r\n")?;
            } else if let Some((_, size)) =
                line.rsplit_once(' ').filter(|_| line.starts_with("MSG"))
            {
                let size = size.parse::<usize>()?;
                let body = &self.wire.bytes(size + 2)?[..size];
                ensure!(
                    memmem::find(body, br#""error""#).is_none(),
                    "JetStream said {}",
                    String::from_utf8_lossy(body)
                );
                return Ok(body);
            }
        }
    }

    fn manage(&mut self, subject: &str, body: &str) -> Result<String> {
        self.wire.send(&self.request(&format!("$JS.API.{subject}"), body))?;
        Ok(String::from_utf8(self.message()?.into())?)
    }

    fn count(&mut self) -> Result<usize> {
        let state = self.manage("STREAM.INFO.bench", "")?;
        Ok(state
            .split(r#""messages":"#)
            .nth(1)
            .and_then(|it| it.split(',').next())
            .context("no count")?
            .parse()?)
    }
}

/// Records a second. Each connection has one batch in flight, and every record is acknowledged.
pub fn append(port: usize, batch: usize, connections: usize, seconds: usize) -> Result<Vec<f64>> {
    let mut manager = Client::open(port, connections)?;
    manager.manage(
        "STREAM.CREATE.bench",
        r#"{"name":"bench","subjects":["bench"],"storage":"file"}"#,
    )?;
    let mut clients =
        (0..connections).map(|number| Client::open(port, number)).collect::<Result<Vec<_>>>()?;
    let requests = Vec::from_iter(
        clients
            .iter()
            .map(|it| String::from_iter((0..batch).map(|_| it.request("bench", &record())))),
    );
    let began = Instant::now();
    let mut sent = 0;
    for is_first in (0..).map(|round| round == 0) {
        let is_over = began.elapsed().as_secs() >= seconds as u64;
        for (client, request) in clients.iter_mut().zip(&requests) {
            (0..if is_first { 0 } else { batch }).try_for_each(|_| client.message().map(drop))?;
            sent += if is_over { 0 } else { client.wire.send(request).map(|()| batch)? };
        }
        if is_over {
            break;
        }
    }
    let rate = sent as f64 / began.elapsed().as_secs_f64();
    ensure!(manager.count()? == sent, "JetStream lost records");
    Ok(vec![rate])
}

/// Pulls the stream in pages, with no acks, and gives the records for each second of the server's CPU.
pub fn read(port: usize) -> Result<Vec<f64>> {
    let mut client = Client::open(port, 0)?;
    let pages = client.count()? / PAGE;
    let name = format!("reader{}", std::process::id());
    let config = format!(
        r#"{{"stream_name":"bench","config":{{"durable_name":"{name}","ack_policy":"none","mem_storage":true}}}}"#
    );
    client.manage(&format!("CONSUMER.DURABLE.CREATE.bench.{name}"), &config)?;
    let next =
        client.request(&format!("$JS.API.CONSUMER.MSG.NEXT.bench.{name}"), &PAGE.to_string());
    let cpu_before = server_cpu_seconds()?;
    for _ in 0..pages {
        client.wire.send(&next)?;
        for _ in 0..PAGE {
            ensure!(client.message()?.len() == RECORD_BYTES, "a wrong record");
        }
    }
    Ok(vec![(pages * PAGE) as f64 / (server_cpu_seconds()? - cpu_before)])
}
