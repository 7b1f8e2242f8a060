"""Uses the client that openapi-python-client generates, against the API at TOPICS_URL."""

import os

from topics_client import AuthenticatedClient, models
from topics_client.api.default import ack, append, claim, diff, extend, nack, put_topic

api = AuthenticatedClient(base_url=os.environ["TOPICS_URL"], token="unused")
write = models.WriteRequest(records=[models.NewRecord(data=it) for it in (1, "two", {"n": 3})])

put_topic.sync("python-log", client=api, body=models.ConfigRequest(cap_records=1))
appended = append.sync("python-log", client=api, body=write)
assert isinstance(appended, models.AppendResponse200)
assert appended.last_seq == 3

page = diff.sync("python-log", client=api, body=models.DiffRequest(from_seq=1))
assert isinstance(page, models.DiffResponse200)
assert isinstance(page.tombstone, models.Tombstone)
assert (page.tombstone.gap_from, page.tombstone.gap_to) == (2, 2)
assert page.records[0].data == {"n": 3}

put_topic.sync("python-queue", client=api, body=models.ConfigRequest(type_=models.TopicType.QUEUE))
append.sync("python-queue", client=api, body=write)
jobs = claim.sync("python-queue", client=api, body=models.ClaimRequest(node="n", max_=2))
assert isinstance(jobs, models.ClaimResponse200)
first, second = ([job.seq] for job in jobs.claimed)

extended = extend.sync("python-queue", client=api, body=models.SettleRequest("n", first, lease_ms=9000))
acked = ack.sync("python-queue", client=api, body=models.SettleRequestWithAppend("n", first))
nacked = nack.sync("python-queue", client=api, body=models.SettleRequest("n", second))
assert isinstance(extended, models.ExtendResponse200)
assert isinstance(acked, models.AckResponse200)
assert isinstance(nacked, models.NackResponse200)
assert (extended.extended, acked.acked, nacked.nacked) == (1, 1, 1)
