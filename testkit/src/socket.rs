//! A WebSocket client.

use std::net::TcpStream;

use serde_json::Value;
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message, WebSocket};

/// An open WebSocket that carries JSON.
pub struct Socket {
    socket: WebSocket<TcpStream>,
    /// Set once the server has said why it closes.
    pub close_code: Option<u16>,
}

impl Socket {
    /// An error is the status of the refusal.
    pub fn open(port: u16, path: &str, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
        connection.set_read_timeout(Some(crate::PATIENCE)).unwrap();
        let mut request = format!("ws://127.0.0.1:{port}{path}").into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match tungstenite::client(request, connection) {
            Ok((socket, _)) => Ok(Socket { socket, close_code: None }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
                Err(reply.status().as_u16())
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub fn send(&mut self, message: impl ToString) {
        self.try_send(message).unwrap();
    }

    /// `None` if the connection has gone.
    pub fn try_send(&mut self, message: impl ToString) -> Option<()> {
        self.socket.send(Message::text(message.to_string())).ok()
    }

    /// Sends a message, and returns the next one.
    pub fn ask(&mut self, message: impl ToString) -> Value {
        self.send(message);
        self.next().unwrap()
    }
}

impl Iterator for Socket {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        for _ in 0..8 {
            match self.socket.read().ok()? {
                Message::Text(text) => return Some(serde_json::from_str(&text).unwrap()),
                Message::Close(frame) => self.close_code = frame.map(|frame| frame.code.into()),
                _ => {}
            }
        }
        panic!("only pings came");
    }
}
