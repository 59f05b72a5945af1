// One session's history: "Inputs" in docs/serving.md. Requests and tool calls are plain objects of
// their fields. A server would also forget contexts that have gone quiet.
const between = (start_s, end_s) => Math.round((end_s - start_s) * 1e6) / 1e6;

export class Tracker {
  constructor(bundle) {
    Object.assign(this, { bundle, contexts: new Map(), agents: [], finished: [], turns: 0 });
    this.longest = Math.max(...Object.values(bundle.rules.inputs).map(({ length }) => length));
  }

  prepend(record, list) {
    return [record, ...list].slice(0, this.longest);
  }

  request({ time_s, context, ...told }) {
    const key = JSON.stringify([context, told.model]);
    const fresh = { requests: [], turns: 0, userTurns: 0, userTurn: 0, user_s: time_s };
    const own = this.contexts.get(key) ?? { ...fresh, start_s: time_s };
    this.contexts.set(key, own);
    const [last] = own.requests;
    if (last) {
      last.gap_s = between(last.time_s, time_s);
      Object.assign(last, { duration_s: last.reply_s, status: last.lastCall?.status });
    }
    if (["user", "agent"].includes(told.trigger))
      Object.assign(own, { userTurns: own.userTurns + 1, userTurn: own.turns, user_s: time_s });
    const fields = {
      ...told,
      time_s,
      turn: own.turns,
      session_turn: this.turns++,
      user_turns: own.userTurns,
      turns_since_user: own.turns++ - own.userTurn,
      since_user_s: between(own.user_s, time_s),
      context_age_s: between(own.start_s, time_s),
    };
    const earlier = { context: own.requests, session: this.agents, calls: this.finished };
    own.requests = this.prepend(fields, own.requests);
    this.agents = this.prepend({ agent: told.agent }, this.agents);
    return { fields, earlier };
  }

  reply({ fields }, { time_s, stop, output_tokens }) {
    Object.assign(fields, { stop, output_tokens, reply_s: between(fields.time_s, time_s) });
    fields.tool_count ??= Number(["tool_use", "tool_calls"].includes(stop));
  }

  toolCall({ fields: request, earlier }, { time_s, tool, arguments: given }) {
    const call = { tool, ...this.bundle.shortener.shorten(given) };
    const call_index = request.lastCall ? request.lastCall.call_index + 1 : 0;
    const fields = { ...call, time_s, call_index, agent: request.agent, preceding_tool: request.tool };
    Object.assign(request, call, { lastCall: fields, tool_count: call_index + 1 });
    return { fields, earlier };
  }

  finish({ fields }, { time_s, status }) {
    Object.assign(fields, { status, elapsed_s: between(fields.time_s, time_s) });
    this.finished = this.prepend(fields, this.finished);
  }

  // Every input of a request or a tool call, by name.
  inputs({ fields, earlier }) {
    const entries = Object.entries(this.bundle.rules.inputs).map(([name, { field, length, over }]) => [
      name,
      length ? earlier[over].slice(0, length).map((each) => each[field]) : fields[field],
    ]);
    return Object.fromEntries(entries);
  }
}
