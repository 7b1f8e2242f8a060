// Holds each ScaledObject in a Markdown file to the schema of KEDA's resource.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { ScaledObject } from "@kubernetes-models/keda/keda.sh/v1alpha1/ScaledObject";
import { parse } from "yaml";

const blocks = [...readFileSync(process.argv[2], "utf8").matchAll(/```yaml\n(.*?)```/gs)];
const objects = blocks.map((block) => parse(block[1])).filter((it) => it.kind === "ScaledObject");
assert.equal(objects.length, 2);
for (const object of objects) {
  new ScaledObject(object).validate();
  const withoutTriggers = { ...object, spec: { ...object.spec, triggers: undefined } };
  assert.throws(() => new ScaledObject(withoutTriggers).validate());
}
