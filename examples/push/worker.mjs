// A whole worker. The sidecar claims each job, renews its lease, and settles it by this answer.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  const email = /** @type {{to?: string} | null} */ (await json(request));
  if (!email?.to) {
    response.writeHead(422).end("no address"); // 422 sends it to the dead letter.
    return;
  }
  console.log(`job ${request.headers["ce-id"]}: sending to ${JSON.stringify(email.to)}`);
  response.end();
}).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
