// Embeddings: a short row for each, and how alike they are.

import {andMore, counted, make} from "./dom.js";
import {isListOf} from "./formats.js";

const MOST_VECTORS = 8, FIRST_NUMBERS = 4;

// Every list of numbers in an embedding model's reply, and in any other reply those that it calls embeddings.
export function findVectors(value, areEmbeddings) {
  if (typeof value !== "object" || value === null) return [];
  if (isListOf(value, item => typeof item === "number")) return areEmbeddings && value.length > 1 ? [value] : [];
  return Object.entries(value).flatMap(([name, item]) =>
    findVectors(item, areEmbeddings || /(^|_)embeddings?$/i.test(name)));
}

// `texts` are what they stand for, if that is known.
export function vectorView(vectors, texts) {
  const shown = vectors.slice(0, MOST_VECTORS);
  const rows = shown.map((vector, place) => {
    const numbers = vector.slice(0, FIRST_NUMBERS).map(number => number.toPrecision(3)).join(", ");
    return make("li", {}, make("b", {}, `${place + 1}`), make("div", {},
      texts && make("p", {className: "clipped", dir: "auto"}, texts[place]),
      make("code", {}, `[${numbers}${vector.length > FIRST_NUMBERS ? ",\u00a0…" : ""}]`)));
  });
  return make("div", {className: "stack"},
    make("p", {className: "label"}, `${counted(vectors.length, "vector")} of ${vectors[0].length}`),
    make("ol", {className: "numbered"}, ...rows),
    andMore(vectors.length - shown.length),
    shown.length > 1 && similarities(shown));
}

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, number, place) => sum + number * y[place], 0);
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
}

function similarities(vectors) {
  const written = similarity => Number.isNaN(similarity) ? "none" : similarity.toFixed(3);  // a zero vector has none
  if (vectors.length === 2) {
    return make("p", {className: "label"},
      make("span", {className: "note"}, "Cosine similarity"), " ", written(cosine(...vectors)));
  }
  const heading = (place, scope) => make("th", {scope}, `${place + 1}`);
  const rows = vectors.map((a, row) => make("tr", {}, heading(row, "row"), ...vectors.map(b => {
    const similarity = cosine(a, b), cell = make("td", {}, written(similarity));
    cell.style.setProperty("--heat", `${a === b ? 0 : 50 * Math.max(0, similarity || 0)}%`);
    return cell;
  })));
  return make("div", {className: "scrolls"}, make("table", {},
    make("caption", {className: "note"}, "Cosine similarity"),
    make("tr", {}, make("th"), ...vectors.map((_, place) => heading(place, "col"))), ...rows));
}
