// Answers that point into the request: ranked passages, entities, and answers to a question.
// Each function takes one item and its answer, and gives a function that draws them, or null if they do not fit.

import {bars, figure, percent} from "./bars.js";
import {andMore, make, note} from "./dom.js";
import {isListOf, LONGEST_TEXT} from "./formats.js";

const MOST_ROWS = 50, HUES = [25, 205, 140, 285, 50, 340];

export function passages(item, ranked) {
  const texts = item?.texts;
  const isRanked = each => typeof texts[each?.index] === "string" && typeof each.score === "number";
  if (!Array.isArray(texts) || !isListOf(ranked, isRanked)) return null;
  return () => numbered(ranked, ({index, score}) => [texts[index], `index ${index}`, figure(score)]);
}

export function entities(item, found, task) {
  const isBuiltIn = task === "token-classification", letters = lettersOf(item?.text ?? item);
  const isEntity = each => typeof each?.entity_group === "string" && spells(letters, each, each.word);
  if (!letters || !Array.isArray(found) || !found.every(isEntity) || !(found.length || isBuiltIn)) return null;
  const row = ({word, entity_group, score}) => [word, entity_group, (isBuiltIn ? percent : figure)(score)];
  return () => make("div", {className: "stack"},
    marked(letters, [...found].sort((a, b) => a.start - b.start)),
    found.length ? numbered(found, row) : note("No entities."));
}

export function answers(item, given, task) {
  const found = [given].flat(), letters = lettersOf(item?.context);
  if (!letters || !isListOf(found, each => spells(letters, each, each?.answer))) return null;
  const best = found.reduce((a, b) => b.score > a.score ? b : a);
  const scores = found.map(({answer, score}) => ({label: answer || "(no answer)", score}));
  return () => make("div", {className: "stack"}, marked(letters, [best]), bars(scores, task === "question-answering"));
}

// `describe` gives an item's text, a remark on it, and its score.
function numbered(items, describe) {
  const rows = items.slice(0, MOST_ROWS).map(describe).map(([text, remark, score], place) => make("li", {},
    make("b", {}, `${place + 1}`),
    make("div", {className: "row"}, make("p", {className: "passage", dir: "auto"}, text), note(remark)),
    make("span", {}, score)));
  return make("div", {}, make("ol", {className: "numbered"}, ...rows), andMore(items.length - MOST_ROWS));
}

// Python counts code points, where a JavaScript string counts UTF-16 units.
const lettersOf = text => typeof text === "string" && text.length <= LONGEST_TEXT ? [...text] : null;

// A span is marked only if its offsets lead to the words that the reply says they do.
const spells = (letters, span, words) => typeof span?.score === "number"
  && [span.start, span.end].every(offset => Number.isInteger(offset) && offset >= 0)
  && letters.slice(span.start, span.end).join("") === words;

// `spans` are in the text's order.
function marked(letters, spans) {
  const text = make("p", {className: "marked", dir: "auto"});
  const groups = [...new Set(spans.map(span => span.entity_group))];
  let done = 0;
  for (const {start, end, entity_group} of spans) {
    if (start < done || start >= end) continue;
    const mark = make("mark", {}, letters.slice(start, end).join(""));
    mark.style.setProperty("--hue", HUES[groups.indexOf(entity_group) % HUES.length]);
    if (entity_group) mark.dataset.group = entity_group;
    text.append(letters.slice(done, start).join(""), mark);
    done = end;
  }
  text.append(letters.slice(done).join(""));
  return text;
}
