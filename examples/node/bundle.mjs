// Calls a bundle's graphs, and makes hints from their outputs, as docs/serving.md says.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Shortener } from "./arguments.mjs";

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { InferenceSession, Tensor } = (await import("onnxruntime-node")).default;

const hashWords = (text, salt) =>
  text.replace(/[^" /.]+/g, (piece) =>
    /[\p{L}\p{N}]/u.test(piece)
      ? createHash("sha256").update(salt + piece).digest("hex").slice(0, 16)
      : piece,
  );

function tensor(name, { type, shape: [, ...row] }, value, salt) {
  const given = [value].flat();
  const values = Array.from({ length: row[0] ?? 1 }, (_, place) => given[place]);
  if (type !== "string") return new Tensor(Float32Array.from(values, (v) => v ?? NaN), [1, ...row]);
  const isHashed = salt && !/stop|trigger|status/.test(name);
  const texts = values.map((text) => (isHashed ? hashWords(text ?? "", salt) : (text ?? "")));
  return new Tensor("string", texts, [1, ...row]);
}

function interpolate(x, xs, ys, below, above) {
  if (x < xs[0]) return below;
  if (x > xs.at(-1)) return above;
  const at = xs.findLastIndex((each) => each <= x);
  return ys[at] + (x === xs[at] ? 0 : ((x - xs[at]) / (xs[at + 1] - xs[at])) * (ys[at + 1] - ys[at]));
}

export class Bundle {
  static async load(folder) {
    const read = (name) => JSON.parse(readFileSync(join(folder, name), "utf8"));
    const bundle = Object.assign(new Bundle(), { rules: read("serving-rules.json"), graphs: {} });
    bundle.predictors = read("manifest.json").predictors;
    bundle.shortener = new Shortener(bundle.rules);
    for (const entry of Object.values(bundle.predictors))
      for (const { file, inputs } of [entry, ...Object.values(entry.methods)]) {
        const open = () => InferenceSession.create(join(folder, file), { intraOpNumThreads: 1 });
        bundle.graphs[file] ??= { session: await open(), inputs, salt: entry.settings.hash_salt };
      }
    return bundle;
  }

  // The outputs of one graph for one row, each as a flat array.
  async predict(file, values) {
    const { session, inputs, salt } = this.graphs[file];
    const feed = Object.entries(inputs).map(([n, spec]) => [n, tensor(n, spec, values[n], salt)]);
    const outputs = Object.entries(await session.run(Object.fromEntries(feed)));
    return Object.fromEntries(outputs.map(([name, { data }]) => [name, [...data]]));
  }

  async hints(inputs, horizon_s = 60, threshold = 0.6) {
    const { "output-length": length, "return-time": returns } = this.predictors;
    const hints = {};
    if (length) {
      const median = (await this.predict(length.file, inputs)).quantiles_tokens[9];
      const { unconditional_tokens, quantile_levels } = length.settings;
      const shorter = interpolate(median, unconditional_tokens, quantile_levels, 0, 1);
      hints.output_tokens = Math.max(Math.round(median), 1);
      hints.priority = Math.round(10 * (1 - shorter));
    }
    const early = returns?.methods["before-reply"];
    if (early) {
      const { survival, retention } = await this.predict(early.file, inputs);
      const ages_s = [0, ...returns.settings.age_edges_s];
      hints.return_chance = 1 - interpolate(horizon_s, ages_s, [1, ...survival], 1, survival.at(-1));
      const floor = threshold * returns.settings.pooled_retention;
      if (retention[0] >= floor) {
        hints.ttl_s = ages_s.at(retention.findIndex((index) => index < floor));
        hints.retention_priority = Math.min(Math.round(36 + 16 * Math.log2(retention[0] / floor)), 100);
      }
    }
    return hints;
  }
}
