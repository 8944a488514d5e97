// Media types and JSON. Much of this works on the text, since JSON.parse rounds long integers and turns 1.0 into 1.

export const JSON_TYPE = "application/json", LONGEST_TEXT = 100_000;
export const PICTURE = /^image\/(?!svg|tiff)/, TEXT = /^text\/|json|xml|csv|urlencoded/;

const SHORT_LINE = 60;
const KEY_OR_LEAF = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|[^\s,:[\]{}"]+/g;

export const isRecord = value => typeof value === "object" && value !== null && !Array.isArray(value);
export const isListOf = (value, test) => Array.isArray(value) && value.length > 0 && value.every(test);

// Undefined unless it is JSON. The leaves that `keeps` accepts stay as they are written, in strings.
export function parse(text, keeps = /^-?\d{16,}$/) {
  try {
    JSON.parse(text);
    return JSON.parse(text.replace(KEY_OR_LEAF, (leaf, isKey) =>
      !isKey && keeps.test(leaf) ? JSON.stringify(leaf) : leaf));
  } catch {
    return undefined;
  }
}

export const parseAs = (type, text) => /nd-?json|json-?l/.test(type)
  ? text.trim().split("\n").map(line => parse(line))
  : parse(text);

export const parseLiterals = text => parse(text, /^/);

export function joinLiterals(value) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return `[${value.map(joinLiterals)}]`;
  return `{${Object.entries(value).map(([name, item]) => `${JSON.stringify(name)}:${joinLiterals(item)}`)}}`;
}

// What is inside {"inputs": …}, {"outputs": …} or the like.
export function unwrap(value) {
  const names = ["inputs", "instances", "outputs", "predictions"];
  const name = isRecord(value) && names.find(name => Object.hasOwn(value, name));
  return name ? value[name] : value;
}

// A list of numbers, or a short object, takes one line.
export function indent(text) {
  if (text.length > LONGEST_TEXT || parse(text) === undefined) return text;
  let depth = 0;
  const line = () => "\n" + "  ".repeat(depth);
  return text.replace(/"(?:[^"\\]|\\.)*"|\[[^[\]{}"]*\]|\{\s*\}|[[\]{},:]|\s+/g, token => {
    if (token === "[" || token === "{") return depth++, token + line();
    if (token === "]" || token === "}") return depth--, line() + token;
    if (token === ",") return token + line();
    if (token === ":") return ": ";
    return token[0] === '"' ? token : token.replace(/\s+/g, "").replaceAll(",", ", ");
  }).replace(/\{\n((?:.*[^[{\n]\n){1,6}?) *\}/g, (object, lines) => {
    const joined = `{${lines.trim().replace(/\n */g, " ")}}`;
    return joined.length <= SHORT_LINE ? joined : object;
  });
}
