// Chooses the view that suits a reply. A view adds to the reply's text, and never takes its place.

import {findCharts} from "./bars.js";
import {andMore, make} from "./dom.js";
import {parseAs, unwrap} from "./formats.js";
import {answers, entities, passages} from "./texts.js";
import {findVectors, vectorView} from "./vectors.js";

const MOST_PARTS = 20;

// `sent` is the request, and `body` its text if it has any. Gives the elements, and whether the reply is only vectors.
export function viewOf(reply, sent, body) {
  const {task, gives_probabilities} = sent.model;
  const given = sent.type.startsWith("text/plain") ? body : unwrap(parseAs(sent.type, body ?? ""));
  const items = Array.isArray(given) ? given : [given];

  const isEmbedder = task === "text-embedding", vectors = findVectors(reply, isEmbedder);
  if (vectors.length && vectors.every(({length}) => length === vectors[0].length)) {
    const areTexts = isEmbedder && items.length === vectors.length && items.every(item => typeof item === "string");
    return {elements: [vectorView(vectors, areTexts && items)], isOnlyVectors: isEmbedder};
  }

  // These two options can turn a classifier's probabilities into bare scores.
  const areProbabilities = gives_probabilities && body !== null
    && !/raw_scores|function_to_apply/.test(sent.path + body);
  const parts = inTexts(items, Array.isArray(given) ? unwrap(reply) : [unwrap(reply)], task)
    ?? findCharts(reply, areProbabilities);
  const elements = parts.slice(0, MOST_PARTS).map(({path, draw}) =>
    make("div", {}, parts.length > 1 && make("h3", {}, path), draw()));
  return {elements: [...elements, andMore(parts.length - MOST_PARTS)].filter(Boolean)};
}

// Null unless every item's answer points into it.
function inTexts(items, results, task) {
  if (!Array.isArray(results) || !items.length || results.length !== items.length) return null;
  for (const view of [passages, entities, answers]) {
    const parts = items.map((item, place) => ({path: `[${place}]`, draw: view(item, results[place], task)}));
    if (parts.every(({draw}) => draw)) return parts;
  }
  return null;
}
