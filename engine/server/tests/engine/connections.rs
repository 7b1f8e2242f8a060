//! Connections that are slow or silent, or that come from a web page.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;
use topics_testkit::{Events, Socket};

use crate::harness::Engine;
use crate::watch::expect;

#[test]
fn a_slow_or_silent_connection_is_closed_and_a_quiet_stream_is_not() {
    let engine = Engine::with(&[("TOPICS_IDLE_TIMEOUT_MS", "1500")]);
    engine.put("t", json!({}));
    let mut events = Events::open(engine.port(), "/v0/topics/t/watch");
    expect(&mut events, "caught-up");
    let half_a_body = "POST /v0/topics/t HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{";
    let stalled = [
        ("", ""),
        ("GET /v0/hea", ""),
        ("PRI * HTTP/2", ""),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", ""),
        ("GET /healthz HTTP/1.1\r\n\r\n", "200 OK"),
        (half_a_body, "did not arrive"),
    ];
    let connections = stalled.map(|(sent, answer)| {
        let mut connection = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        connection.write_all(sent.as_bytes()).unwrap();
        (connection, answer)
    });
    for (mut connection, answer) in connections {
        let mut got = Vec::new();
        connection.read_to_end(&mut got).unwrap();
        assert!(String::from_utf8_lossy(&got).contains(answer));
    }
    engine.append("t", [1]);
    expect(&mut events, "record");
}

#[test]
fn only_an_allowed_origin_gets_a_stream_or_a_readable_reply() {
    let (page, other) = ("https://app.example", "https://other.example");
    let closed = Engine::start();
    let open = Engine::with(&[
        ("TOPICS_ALLOWED_ORIGINS", "https://app.example"),
        ("TOPICS_API_KEYS", "k"),
    ]);
    for (engine, origin, allowed) in
        [(&closed, page, false), (&open, other, false), (&open, page, true)]
    {
        let socket = Socket::open(engine.port(), "/v0/ws?token=k", &[("origin", origin)]);
        assert_eq!(socket.err(), (!allowed).then_some(403));
        let watch = engine.call("GET /v0/topics/t/watch?token=k").header("origin", origin).send();
        let preflight = (engine.call("OPTIONS /v0/watch").header("origin", origin))
            .header("access-control-request-method", "POST")
            .send();
        assert_eq!(watch.status, if allowed { 404 } else { 403 });
        for reply in [watch, preflight] {
            assert_eq!(reply.headers.contains_key("access-control-allow-origin"), allowed);
        }
    }
}

#[test]
fn a_socket_that_pings_and_never_reads_is_made_to_wait() {
    let engine = Engine::start();
    let mut socket = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
    let handshake = "GET /v0/ws HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n";
    socket.write_all(handshake.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    socket.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let mebibyte = [&[0x89, 0x80 | 122][..], &[0; 126]].concat().repeat(8192);
    let refusal = (0..200).find_map(|_| socket.write_all(&mebibyte).err());
    assert_eq!(refusal.map(|it| it.kind()), Some(std::io::ErrorKind::WouldBlock));
}
