// Labels and their scores, as bars.

import {andMore, make, note} from "./dom.js";
import {isListOf, isRecord} from "./formats.js";

const FEWEST_BARS = 5, MOST_BARS = 10;
const PROBABILITIES = /(^|_)prob(s|as?|abilit(y|ies))$/i, LABEL = /(^|_)(label|class|prediction)s?$/i;

const isScalar = value => /string|number|boolean/.test(typeof value);
const isScored = item => typeof item?.score === "number" && isScalar(item.label);
const isFraction = value => typeof value === "number" && value >= 0 && value <= 1.00001;
const isDistribution = value => typeof value === "object" && value !== null
  && Object.keys(value).length > 1 && Object.values(value).every(isFraction);
const addsUpToOne = scores => Math.abs(scores.reduce((sum, {score}) => sum + score, 0) - 1) < 1e-3;

// Rounding must not make a sure thing of an unsure one.
export const percent = score => score >= 0.9995 && score < 1 ? ">99.9%"
  : score > 0 && score < 0.0005 ? "<0.1%" : `${(100 * score).toFixed(1)}%`;

export const figure = score => `${Math.abs(score) >= 1000 ? +score.toFixed(1) : +score.toPrecision(4)}`;

// Every set of scores in a reply, however deep: its path, and a function that draws it.
export function findCharts(value, areProbabilities, path = "") {
  const scores = isScored(value) ? [value] : isListOf(value, isScored) && value;
  if (scores) return [{path, draw: () => bars(scores, areProbabilities || (scores.length > 1 && addsUpToOne(scores)))}];
  if (Array.isArray(value)) {
    return value.flatMap((item, place) => findCharts(item, areProbabilities, `${path}[${place}]`));
  }
  return Object.entries(isRecord(value) ? value : {}).flatMap(([name, item]) => {
    const below = path ? `${path}.${name}` : name;
    const found = PROBABILITIES.test(name) ? distributions(item, value, below) : [];
    return found.length ? found : findCharts(item, areProbabilities, below);
  });
}

// The probabilities of one row or of several, each under the label that the reply has beside it.
function distributions(value, parent, path) {
  const name = Object.keys(parent).find(name => LABEL.test(name)), labels = name && parent[name];
  const chart = (row, given, path) => ({path, draw() {
    const label = Array.isArray(given) && given.length === 1 ? given[0] : given;
    const scores = Object.entries(row).map(([label, score]) => ({label, score, isPosition: Array.isArray(row)}));
    const heading = isScalar(label) && make("p", {className: "label"},
      make("span", {className: "note"}, name), " ", make("bdi", {}, `${label}`));
    return make("div", {}, heading, bars(scores, true));
  }});
  if (isDistribution(value)) return [chart(value, labels, path)];
  if (!isListOf(value, isDistribution)) return [];
  const byRow = Array.isArray(labels) && labels.length === value.length ? labels : [];
  return value.map((row, place) => chart(row, byRow[place], `${path}[${place}]`));
}

export function bars(scores, areProbabilities) {
  const areFractions = scores.every(({score}) => isFraction(score)), asPercent = areProbabilities && areFractions;
  const best = [...scores].sort((a, b) => b.score - a.score).slice(0, MOST_BARS)
    .filter(({score}, place) => place < FEWEST_BARS || !asPercent || score >= 0.0005);  // no tail of <0.1%
  const low = Math.min(0, best.at(-1).score), high = areFractions ? 1 : Math.max(0, best[0].score);
  const share = length => `${100 * length / (high - low)}%`;
  const rows = best.map(({label, score, isPosition}) => {
    const bar = make("div", {className: "bar"});
    Object.assign(bar.style, {width: share(Math.abs(score)), marginLeft: share(Math.min(0, score) - low)});
    return make("li", {},
      make("bdi", {}, isPosition ? `position ${label}` : `${label}`),
      make("span", {}, asPercent ? percent(score) : figure(score)),
      (asPercent || best.length > 1) && make("div", {className: "track"}, bar));  // one bare score has no scale
  });
  return make("div", {}, make("ol", {className: "bars"}, ...rows), andMore(scores.length - best.length),
    best[0].isPosition && note("Positions count from 0. They need not be the labels."));
}
