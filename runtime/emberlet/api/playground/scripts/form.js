// A table model's row as a form. The request's text stays the one source: a field rewrites its own cell in it.

import {make} from "./dom.js";
import {indent, isRecord, joinLiterals, parseLiterals, unwrap} from "./formats.js";

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

// A field for each column, or null unless `text` is one row.
export function fieldsFor({columns, by_name}, text, onEdit) {
  const request = parseLiterals(text);
  let row = unwrap(request);
  while (Array.isArray(row) && row.length === 1 && typeof row[0] === "object") [row] = row;
  if (by_name ? !isRecord(row) : !Array.isArray(row) || row.length !== columns.length) return null;
  const cells = columns.map(({name}, place) => cellOf(row, by_name ? name : place));
  if (!cells.every(Boolean)) return null;
  return columns.map((column, place) => {
    const [holder, key] = cells[place];
    const control = (column.choices.length ? choiceField : textField)(column, holder[key], literal => {
      holder[key] = literal;
      onEdit(indent(joinLiterals(request)));
    });
    control.ariaLabel = column.name;
    return make("label", {}, make("bdi", {}, column.name), control);
  });
}

// Where a cell's JSON is. It may be in a list of its own, as in {"age": [41]}.
function cellOf(holder, key) {
  if (typeof holder[key] === "string") return [holder, key];
  return Array.isArray(holder[key]) && holder[key].length === 1 ? cellOf(holder[key], 0) : null;
}

const readable = literal => literal[0] === '"' ? JSON.parse(literal) : literal;

function choiceField({choices}, current, set) {
  const options = [...choices.map(choice => new Option(readable(choice), choice)), new Option("(missing)", "null")];
  const same = options.find(({value}) => value === current)
    ?? options.find(({value}) => JSON.parse(value) === JSON.parse(current) && !/\d{16}/.test(value));  // 10.0 is 10
  if (!same) options.push(new Option(`${readable(current)} (not listed)`, current));
  const select = make("select", {oninput: () => set(select.value)}, ...options);
  select.value = same?.value ?? current;
  return select;
}

function textField({kind}, current, set) {
  const mayBeNumber = ["number", "integer", "unknown"].includes(kind);
  // What is not plainly a number goes as text, for the server to read or to refuse.
  const literalOf = text => mayBeNumber && JSON_NUMBER.test(text.trim()) ? text.trim()
    : text || kind === "text" ? JSON.stringify(text) : "null";
  return make("input", {
    value: current === "null" ? "" : readable(current),
    placeholder: kind === "text" ? "" : "(missing)",
    spellcheck: false,
    autocapitalize: "off",
    oninput: ({target}) => set(literalOf(target.value)),
  });
}
