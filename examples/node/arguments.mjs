// A tool call's `arguments` and `command`: "Arguments and commands" in docs/serving.md.
import { createHmac, randomBytes } from "node:crypto";

const KEY = randomBytes(32);
const size = (text) => [...text].length;
const cutAtLast = (text, mark) => {
  const at = text.lastIndexOf(mark);
  return [text.slice(0, Math.max(at, 0)), text.slice(at + 1)];
};
const isObject = (value) => value !== null && typeof value === "object";
const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

export class Shortener {
  constructor({ patterns, words }) {
    this.words = words;
    this.whole = {};
    this.here = {};
    for (const [name, pattern] of Object.entries(patterns)) {
      const source = pattern.replaceAll("\\w", "\\p{L}\\p{N}_").replaceAll("\\d", "\\p{Nd}");
      this.whole[name] = new RegExp(`^(?:${source})$`, "su");
      this.here[name] = new RegExp(`^(?:${source})`, "su");
    }
  }

  is(name, text) {
    return this.whole[name]?.test(text) ?? this.words[name].includes(text);
  }

  hide(text) {
    return this.is("length", text) ? text : `[${size(text)} chars]`;
  }

  mask(path) {
    if (this.is("masked", path) || this.is("public_paths", path)) return path;
    const digest = createHmac("sha256", KEY).update(path).digest("hex").slice(0, 16);
    const [, ending] = cutAtLast(path, ".");
    return `/#${digest}${path.includes(".") && this.is("file_endings", ending) ? `.${ending}` : ""}`;
  }

  shorten(given) {
    try {
      if (typeof given === "string") given = JSON.parse(given);
    } catch {}
    if (!isObject(given) || Array.isArray(given)) return { arguments: null, command: null };
    const kept = new Map();
    let [command, used] = [null, 0];
    for (const [name, value] of Object.entries(given)) {
      const key = this.is("key", name) ? name : this.hide(name);
      const isCommand = ["command", "cmd"].includes(key) && ![true, "true"].includes(given.is_input);
      if (isCommand && (typeof value === "string" || Array.isArray(value))) {
        const line = this.shortenCommand(Array.isArray(value) ? this.join(value) : value);
        kept.set(key, line.text);
        command ??= line.command;
      } else kept.set(key, this.shortenValue(key, value));
      used += size(key) + (typeof kept.get(key) === "string" ? size(kept.get(key)) : 5);
      if (used >= 500) break;
    }
    return { arguments: JSON.stringify(Object.fromEntries(kept)), command };
  }

  shortenValue(key, value) {
    if (typeof value === "string" && size(value) <= 200) {
      if (this.is("name_key", key) && this.is("name_value", value)) return value;
      if (this.is("path_key", key.toLowerCase()) && this.is("path_value", value))
        return this.mask(value);
    }
    if (isObject(value)) return `[${Object.keys(value).length} items]`;
    const isSize = Number.isInteger(value) && this.is("size_key", key.toLowerCase());
    return value === null || typeof value === "boolean" || isSize ? value : this.hide(`${value}`);
  }

  join(list) {
    const words = list.map(String);
    const isShell = words.length === 3 && this.is("shells", cutAtLast(words[0], "/")[1]);
    return isShell && words[1].endsWith("c") ? words[2] : words.map(quoted).join(" ");
  }

  *tokens(line) {
    for (let rest = line; rest; ) {
      let kind = ["separator", "mark", "redirection", "word"].find((k) => this.here[k].test(rest));
      let text = kind && rest.match(this.here[kind])[0];
      if (!kind || (kind === "word" && !this.here.word_end.test(rest.slice(text.length))))
        [kind, text] = ["rest", rest];
      yield [kind, text];
      rest = rest.slice(text.length).trimStart();
    }
  }

  shortenCommand(whole) {
    const line = [...whole.trim()].slice(0, 600).join("").split("\n")[0].trim();
    const begin = () => ({ program: null, subcommands: 4, before: "" });
    const kept = [];
    let [state, command, isRedirected] = [begin(), null, false];
    for (let [kind, text] of this.tokens(line)) {
      const hadProgram = state.program !== null;
      if (kind === "word" && isRedirected)
        text = this.is("path", text) ? this.mask(text) : this.hide(text);
      else if (kind === "word") text = state.before = this.shortenWord(text, state);
      else if (kind === "rest") text = this.hide(text);
      if (size([...kept, text].join(" ")) > 199) break;
      kept.push(text);
      if (!hadProgram && state.program && [null, "cd"].includes(command)) command = state.program;
      if (kind === "separator") state = begin();
      isRedirected = kind === "redirection";
    }
    return { text: kept.join(" "), command };
  }

  shortenWord(word, state) {
    const { program, before } = state;
    const [, name, equals, value] = word.match(/^([^=]*)(=?)(.*)$/s);
    const withoutValue = name + equals + (value && this.hide(value));
    if (this.is("printers", program)) return this.hide(word);
    if (equals && this.is(program === null ? "identifier" : "variable", name)) return withoutValue;
    if (program === null) return this.is("keywords", word) ? word : this.firstWord(word, state);
    if (this.is("counters", program) && this.is("count", word)) return word;
    if (word.startsWith("-")) {
      if (this.is("option", name)) return withoutValue;
      const start = word.slice(0, 2);
      return this.is("option", start) ? start + this.hide(word.slice(2)) : this.hide(word);
    }
    if (this.is("path", word)) return this.mask(word);
    const namesTask =
      this.is("task_runners", before) || (before === "run" && this.is("script_runners", program));
    const isSubcommand = before.startsWith("-")
      ? this.is("known_words", word) && this.is("launchers", program)
      : this.is("known_words", word) || (namesTask && this.is("name", word));
    if (isSubcommand && state.subcommands > 0) {
      state.subcommands -= 1;
      if (this.is("script_runners", word)) state.program = word;
      return word;
    }
    if (!before.startsWith("-")) state.subcommands = 0;
    return this.hide(word);
  }

  firstWord(word, state) {
    const [start, end] = cutAtLast(word, "/");
    const isInstalled = this.is("known_words", end) || !start || start.endsWith("bin");
    if (isInstalled && this.is("name", end) && !this.is("path", end)) return (state.program = end);
    state.program = this.is("path", word) ? "script" : "";
    return state.program ? this.mask(word) : this.hide(word);
  }
}
