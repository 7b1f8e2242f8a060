//! The usual append, round axum's routing. A request with anything wrong in its head is left to
//! axum, and from there on both ways run the same code.

use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use bytes::Bytes;
use topics_protocol::relay::{Attempt, plain_append};
use topics_service::express::{Answer, Express, Head};

use super::append::AppendReply;
use super::write::{Sent, write};
use crate::access::Scope;
use crate::admission::Counted;
use crate::app::App;
use crate::caller::Caller;
use crate::reply::{Reply, put_performance, wait_for_disk};
use crate::request::{JsonBody, Transport};
use crate::responses::RequestKind;

#[derive(Clone)]
pub(crate) struct Appends(pub Arc<App>);

pub(crate) struct Admitted {
    caller: Caller,
    _in_flight: Counted,
    started: Instant,
    topic: String,
    return_seqs: bool,
    key: Option<Vec<u8>>,
    attempt: Option<Attempt>,
}

impl Express for Appends {
    const GATHERS_REPLIES: bool = true;

    type Admitted = Admitted;

    fn admit(&self, head: &Head<'_>, is_certified: bool) -> Option<Admitted> {
        let (topic, return_seqs) = plain_append(head.target)?;
        let grant = self.0.access.identify(head.authorization, is_certified, None).ok()?;
        let (caller, _in_flight) = Caller::admit(&self.0, grant).ok()?;
        caller.check_topic(topic, Scope::Write).ok()?;
        let attempt = match head.attempt {
            Some(value) => Some(str::from_utf8(value).ok()?.parse().ok()?),
            None => None,
        };
        if head.body_bytes as u64 > self.0.settings.limits.max_body_bytes {
            return None;
        }
        let started = Instant::now();
        let key = head.idempotency_key.map(Vec::from);
        Some(Admitted {
            caller,
            _in_flight,
            started,
            topic: topic.into(),
            return_seqs,
            key,
            attempt,
        })
    }

    async fn answer(&self, admitted: Admitted, body: Bytes, json: &mut Vec<u8>) -> Answer {
        let Admitted { caller, started, topic, return_seqs, key, attempt, .. } = &admitted;
        let outcome = async {
            let body = JsonBody::uncounted(body);
            let sent = Sent {
                body: &body,
                transport: Transport::Http,
                header_key: key.as_deref(),
                attempt: *attempt,
            };
            let appended = write(caller, topic, sent).await?;
            drop(body);
            let fields = AppendReply::new(topic, &appended, Some(*return_seqs));
            if appended.created {
                let reply = Reply::since(*started).created(true).after(appended.ticket).await?;
                return reply.json(&fields).map(Answer::Other);
            }
            let wait = wait_for_disk(appended.ticket).await?;
            fields.open(json);
            put_performance(json, started.elapsed(), Some(wait));
            Ok(Answer::Json)
        };
        let answer = outcome.await.unwrap_or_else(|failure| Answer::Other(failure.into_response()));
        self.0.responses.time(RequestKind::Append, started.elapsed());
        self.0.responses.count(match &answer {
            Answer::Json => StatusCode::OK,
            Answer::Other(response) => response.status(),
        });
        answer
    }
}
