// The header: the API key, the list of models, and under --reload whether the chosen one runs its latest files.

import {$, say} from "./dom.js";
import {showModel} from "./request.js";
import {credentials, get} from "./server.js";

const RETRY_MS = 2000, RELOAD_POLL_MS = 1000;

let models = [], listed = "";   // `listed` is their JSON
let timer, asked = 0;

export const chosenModel = () => models.find(model => model.name === $("model").value);

export async function listModels() {
  clearTimeout(timer);
  const turn = ++asked;
  let text;
  try {
    text = await (await get("playground/models")).text();
  } catch (error) {
    if (turn !== asked) return;
    listed = "";
    if ([401, 403].includes(error.status)) askForKey();
    else if ([429, 503].includes(error.status) || isReloading()) listLater(RETRY_MS);
    return say("problem", error.status ? error.message : `The models could not be listed: ${error.message}`);
  }
  if (turn !== asked) return;
  if (text !== listed) showModels(JSON.parse(listed = text).models);
  if (isReloading()) listLater(RELOAD_POLL_MS);
}

const isReloading = () => models.some(({reload}) => reload);

function listLater(ms) {
  timer = setTimeout(() => document.hidden ? listLater(ms) : listModels(), ms);
}

export function askForKey() {
  $("unlock").hidden = false;
  $("key").focus();
}

export function useKey() {
  credentials.key = $("key").value.trim();
  listed = "";
  listModels();
}

function showModels(latest) {
  const before = $("model").value;
  models = latest;
  say("problem", models.length ? "" : "This server has no models yet.");
  $("model").replaceChildren(...models.map(({name, loaded}) =>
    new Option(loaded ? name : `${name} (not loaded)`, name, false, name === before)));
  $("picker").hidden = document.querySelector("main").hidden = !models.length;
  if ($("unlock").contains(document.activeElement)) $("model").focus();
  $("unlock").hidden = true;
  if (models.length) showChosen();
}

export function showChosen() {
  const model = chosenModel(), before = $("function").value;
  const names = [model.default_function, ...model.functions.map(({name}) => name)].filter(Boolean);
  $("function").replaceChildren(...names.map(name => new Option(name, name, false, name === before)));
  $("functions").hidden = !model.functions.length;
  const {state, error} = model.reload ?? {};
  say("reloading", state === "loading" ? "Loading your edit. Until then, replies come from the earlier files." : "");
  say("load-error", error ? `Your edit did not load, so replies come from the earlier files.\n${error}` : "");
  showModel(model, $("function").value);
}
