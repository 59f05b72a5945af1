// Runs a bundle's test vectors, and exits with 1 if any differs: node check.mjs BUNDLE
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Bundle } from "./bundle.mjs";
import { Tracker } from "./tracker.mjs";

const [folder] = process.argv.slice(2);
if (!folder) {
  console.error("Give a bundle's folder, as in: node check.mjs models/latest");
  process.exit(2);
}
const bundle = await Bundle.load(folder);
const { events, rows } = JSON.parse(readFileSync(join(folder, "test-vectors.json"), "utf8"));

// Each side's digests are numbered as they appear, so that they are equal in the same places.
const numbering = (seen = new Map()) => (text) =>
  text.replace(/\/#[0-9a-f]{16}/g, (digest) => {
    if (!seen.has(digest)) seen.set(digest, seen.size);
    return `/#${seen.get(digest)}`;
  });
const [ourDigests, theirDigests] = [numbering(), numbering()];
const isUnknown = (value) => value == null || value === "" || Number.isNaN(value);

function agree(ours, theirs) {
  if (isUnknown(ours) || isUnknown(theirs)) return isUnknown(ours) && isUnknown(theirs);
  if (typeof theirs === "string") return ourDigests(ours) === theirDigests(theirs);
  return Math.abs(ours - theirs) <= Math.max(1e-3 * Math.abs(theirs), 1e-5);
}

let [checked, failed] = [0, 0];
function compare(place, found, expected = {}) {
  for (const name of Object.keys(expected)) {
    const [ours, theirs] = [found, expected].map((values) => [values[name]].flat(Infinity));
    checked += 1;
    if (ours.length === theirs.length && ours.every((v, at) => agree(v, theirs[at]))) continue;
    failed += 1;
    console.error(`${place}: ${name} is ${JSON.stringify(ours)}, not ${JSON.stringify(theirs)}`);
  }
}

async function compareOutputs(place, inputs, outputs = {}) {
  for (const [file, expected] of Object.entries(outputs))
    compare(`${place}, ${file}`, await bundle.predict(file, inputs), expected);
}

const [tracker, requests, calls] = [new Tracker(bundle), [], []];
for (const [number, { event, request, call, inputs, outputs, hints, ...told }] of events.entries()) {
  if (event === "request") requests[request] = tracker.request(told);
  if (event === "reply") tracker.reply(requests[request], told);
  if (event === "tool_call") calls[call] = tracker.toolCall(requests[request], told);
  if (event === "finish") tracker.finish(calls[call], told);
  if (!inputs) continue;
  const ours = { ...tracker.inputs(calls[call] ?? requests[request]), waited_s: inputs.waited_s };
  compare(`event ${number}`, ours, inputs);
  await compareOutputs(`event ${number}`, ours, outputs);
  if (hints) compare(`event ${number}`, await bundle.hints(ours), hints);
}
for (const [number, { inputs, outputs }] of rows.entries())
  await compareOutputs(`row ${number}`, inputs, outputs);

console.log(`${checked - failed} of ${checked} inputs, outputs and hints agree.`);
process.exitCode = failed ? 1 : 0;
