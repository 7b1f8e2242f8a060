// Uses the types that openapi-typescript generates, against the API at TOPICS_URL.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

const api = createClient<paths>({ baseUrl: process.env.TOPICS_URL });
const log = { path: { topic: "typescript-log" } };
const queue = { path: { topic: "typescript-queue" } };
const records = [{ data: 1 }, { data: "two" }, { data: { n: 3 } }];

await api.PUT("/v0/topics/{topic}", { params: log, body: { cap_records: 1 } });
const appended = await api.POST("/v0/topics/{topic}", { params: log, body: { records } });
assert.equal(appended.data?.last_seq, 3);

const page = await api.POST("/v0/topics/{topic}/diff", { params: log, body: { from_seq: 1 } });
assert.deepEqual([page.data?.tombstone?.gap_from, page.data?.tombstone?.gap_to], [2, 2]);
assert.deepEqual(page.data?.records[0].data, { n: 3 });

await api.PUT("/v0/topics/{topic}", { params: queue, body: { type: "queue" } });
await api.POST("/v0/topics/{topic}", { params: queue, body: { records } });
const claim = await api.POST("/v0/topics/{topic}/claim", { params: queue, body: { node: "n", max: 2 } });
assert.ok(claim.data);
const [first, second] = claim.data.claimed.map((job) => ({ node: "n", seqs: [job.$seq], lease_ids: [job.lease_id] }));
const extend = await api.POST("/v0/topics/{topic}/extend", { params: queue, body: { ...first, lease_ms: 9000 } });
const ack = await api.POST("/v0/topics/{topic}/ack", { params: queue, body: first });
const nack = await api.POST("/v0/topics/{topic}/nack", { params: queue, body: second });
assert.deepEqual([extend.data?.extended, ack.data?.acked, nack.data?.nacked], [1, 1, 1]);

// This type-checks only if an event's name says what its data is.
export function lostIn(event: components["schemas"]["WatchEvent"]): number {
  return event.event === "tombstone" ? event.data.gap_to - event.data.gap_from + 1 : 0;
}
