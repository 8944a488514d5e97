// The request card. Each model, and each function of one, has a draft that lasts as long as the page.

import {showCurl} from "./curl.js";
import {$, attach, byteSize, make, say} from "./dom.js";
import {fieldsFor} from "./form.js";
import {indent, JSON_TYPE, LONGEST_TEXT, PICTURE, TEXT} from "./formats.js";
import {clearReply, markIfStale} from "./reply.js";
import {get} from "./server.js";

const HINTS = {
  "image-classification": "Choose, drop or paste a picture.",
  "text-embedding": 'To compare texts, send a list: {"inputs": ["one", "another"]}',
};

const drafts = new Map();
let model;      // its entry in the list, with the chosen function's parts in place of its own
let draft;
let loading;    // the AbortController of the sample under way

// `name` is a ServeModel's function, which may be the one that the model's own route calls.
export function showModel(entry, name) {
  const own = entry.functions.find(each => each.name === name), id = encodeURIComponent(entry.name);
  const route = own ? `models/${id}/call_raw/${encodeURIComponent(name)}` : `predictions/${id}`;
  const isNew = !drafts.has(route), before = model;
  model = {...entry, ...(own && {...own, samples: []}), id, route};
  if (isNew) {
    const text = indent(own?.example ?? "");
    // A file is sent in place of the text, and has its own type. `replaced` holds the edits that samples overwrote.
    drafts.set(route, {text, textType: JSON_TYPE, isEdited: false, file: null, fileType: "", query: "", replaced: []});
  }
  draft = drafts.get(route);
  say("hint", model.loaded ? HINTS[model.task] ?? "" : "This model is not loaded. The first request loads it.");
  $("formats").replaceChildren(...model.formats.map(({type}) => new Option(type)));
  $("query").placeholder = model.query.map(name => `${name}=`).join("&");
  $("samples").replaceChildren(...model.samples.map(({name}, place) =>
    make("button", {type: "button", onclick: () => loadSample(place)}, name)));
  if (route === before?.route) {
    // A load or a reload may bring other columns. Otherwise the fields stay, since one may be in use.
    if (JSON.stringify(model.form) !== JSON.stringify(before.form)) showBody();
    return showChange();
  }
  replace({});
  if (!draft.text && !draft.file && !draft.isEdited && model.samples.length) loadSample(0);
}

export function currentRequest() {
  const query = String(new URLSearchParams(draft.query.trim())), {text, file} = draft;
  const type = (file ? draft.fileType : draft.textType).trim();
  return {model, path: `${model.route}${query && "?"}${query}`, type, text, file, body: new Blob([file ?? text])};
}

export function takeFile(file) {
  // Browsers know no type for NPY or JSON Lines, and may take CSV for Excel's.
  const known = model.formats.find(({suffix}) => suffix !== ".bin" && file.name.toLowerCase().endsWith(suffix));
  replace({file, fileType: known?.type || file.type || "application/octet-stream"});
}

async function loadSample(place) {
  const {name, type} = model.samples[place];
  loading?.abort();
  const {signal} = loading = new AbortController();
  try {
    const response = await get(`playground/models/${model.id}/samples/${place + 1}`, signal);
    const bytes = await response.arrayBuffer(), text = editable(bytes, type);
    if (text === null) replace({file: new File([bytes], name, {type}), fileType: type});
    else replaceText({text: type === JSON_TYPE ? indent(text) : text, textType: type, isEdited: false});
  } catch (error) {
    if (!signal.aborted) say("problem", error.message);
  }
}

function editable(bytes, type) {
  if (!TEXT.test(type) || bytes.byteLength > LONGEST_TEXT) return null;
  try { return new TextDecoder("utf-8", {fatal: true}).decode(bytes); } catch { return null; }
}

function replaceText(changes) {
  const {text, textType, isEdited} = draft;
  if (isEdited && text && text !== changes.text) draft.replaced.push({text, textType, isEdited});
  replace({...changes, file: null});
}

// For a different request, which the reply on show has nothing to do with.
function replace(changes) {
  loading?.abort();
  clearReply();
  say("problem", "");
  const {file, fileType} = Object.assign(draft, changes);
  say("file-name", file ? `${file.name} · ${byteSize(file.size)}` : "");
  attach("preview", file && PICTURE.test(fileType) ? file : null);
  $("type").value = file ? fileType : draft.textType;
  $("query").value = draft.query;
  showBody();
  showChange();
}

function edit(changes) {
  Object.assign(draft, changes);
  showChange();
}

function editText(text) {
  loading?.abort();  // a slow sample must not replace what is being typed
  edit({text, isEdited: true});
}

function showChange() {
  const request = currentRequest();
  showCurl(request);
  markIfStale(request);
}

const formFields = () =>
  model.form && !draft.file && draft.textType === JSON_TYPE ? fieldsFor(model.form, draft.text, editText) : null;

function showBody() {
  const fields = draft.prefersText ? null : formFields();
  $("fields").replaceChildren(...fields ?? []);
  $("text").value = draft.text;
  $("text").hidden = !!(draft.file || fields);
  $("file").hidden = !draft.file;
  $("modes").hidden = !model.form;
  $("as-form").ariaPressed = !!fields;
  $("as-text").ariaPressed = !$("text").hidden;
  $("restore").hidden = !draft.replaced.length;
}

$("text").oninput = ({target}) => editText(target.value);
$("type").oninput = ({target}) => {
  edit({[draft.file ? "fileType" : "textType"]: target.value});
  showBody();  // a form is only for JSON
};
$("query").oninput = ({target}) => edit({query: target.value});
$("remove").onclick = () => { replace({file: null}); $("text").focus(); };
$("restore").onclick = () => { replaceText(draft.replaced.pop()); $("text").focus(); };
$("as-text").onclick = () => {
  draft.prefersText = true;
  if (draft.file) replace({file: null}); else showBody();
};
$("as-form").onclick = () => {
  draft.prefersText = false;
  if (draft.file) replace({file: null});
  if (formFields()) showBody(); else replaceText({text: indent(model.form.row), textType: JSON_TYPE, isEdited: false});
};
