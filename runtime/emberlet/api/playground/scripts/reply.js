// Sends a request, and shows its reply as it comes.

import {$, attach, byteSize, counted, make, say} from "./dom.js";
import {indent, isRecord, JSON_TYPE, LONGEST_TEXT, parse, parseAs, PICTURE, TEXT} from "./formats.js";
import {call, messageOf} from "./server.js";
import {viewOf} from "./views.js";

const LONGEST_PARSED = 10_000_000;
const ERROR_EVENT = /(?:^|\n)event: error\ndata: (.*)\n\n$/;

let running;        // the AbortController of the prediction under way
let answered;       // the request that the card's reply belongs to

export function clearReply(status = "Nothing yet") {
  running?.abort();
  running = answered = null;
  say("status", status);
  for (const id of ["error", "stale", "truncated"]) say(id, "");
  for (const id of ["view", "reply", "timings"]) $(id).replaceChildren();
  for (const id of ["picture", "save-reply"]) attach(id, null);
  $("raw").hidden = $("stop").hidden = true;
}

const revisionOf = ({model}) => model.reload?.revision;

export function markIfStale(request) {
  if (!answered) return;
  const isEdited = ["path", "type", "text", "file"].some(part => request[part] !== answered[part]);
  say("stale", isEdited ? "The request has changed since this reply."
    : revisionOf(request) !== revisionOf(answered) ? "The model has changed since this reply." : "");
}

export function stop() {
  running?.abort();
  say("status", "Stopped");
}

// Gives the reply's status, if one came.
export async function send(request) {
  clearReply("Running…");
  const mine = running = new AbortController(), {path, type, body} = answered = request;
  const headers = {"x-server-timing": "1", ...(type && {"content-type": type})};
  let response, reply;
  $("stop").hidden = false;
  try {
    const sent = await textOf(request), started = performance.now();
    response = await call(path, {method: "POST", headers, body, signal: mine.signal});
    const firstByte = performance.now() - started;
    $("answer").scrollIntoView({block: "nearest"});  // on a phone it is below the request
    reply = await receive(response);
    showTimings(response.headers.get("server-timing"), firstByte, performance.now() - started);
    showReply(response, reply, request, sent);
  } catch (error) {
    if (reply) {
      say("error", `The reply came whole, but this page could not draw it: ${error.message}`);
    } else if (!mine.signal.aborted) {
      say("error", response ? brokenOff(response) : error instanceof TypeError ? unsent(error) : error.message);
      say("status", "Failed");
    }
  }
  if (running === mine) {
    if (!mine.signal.aborted) $($("error").hidden ? "answer" : "error").scrollIntoView({block: "nearest"});
    if (document.activeElement === $("stop")) $("run").focus();
    $("stop").hidden = true;
  }
  return response?.status;
}

// A picture has no text, and so no options in it. Null is for a body that is too long to read here.
const textOf = ({type, body}) => PICTURE.test(type) ? "" : body.size > LONGEST_PARSED ? null : body.text();

const unsent = error => `The request could not be sent: ${error.message}`;

function brokenOff({headers}) {
  const id = headers.get("x-request-id");
  return "The reply broke off. If the handler raised an error, the server's log has it"
    + (id ? `, under the request ID ${id}.` : ".");
}

// Shows text as it comes, which is all that a streamed reply needs.
async function receive(response) {
  const type = (response.headers.get("content-type") ?? "").split(";")[0].trim().toLowerCase();
  const reader = response.body?.getReader(), decoder = new TextDecoder(), chunks = [], view = $("reply");
  const isStream = !response.headers.has("content-length");
  let text = "";
  for (let chunk; (chunk = (await reader?.read())?.value);) {
    chunks.push(chunk);
    if (!TEXT.test(type)) continue;
    const piece = decoder.decode(chunk, {stream: true}), room = LONGEST_TEXT - text.length;
    // Whoever has scrolled back from the end is left there.
    const following = isStream && (!text || (view.scrollHeight - view.scrollTop - view.clientHeight < 20
      && view.getBoundingClientRect().bottom < innerHeight + 20));
    text += piece;
    if (room > 0) view.append(piece.length < room ? piece : `${piece.slice(0, room)}\n… Save it to see the rest.`);
    Object.assign($("raw"), {hidden: false, open: true});
    if (following) {
      view.scrollTop = view.scrollHeight;
      view.scrollIntoView({block: "nearest"});
    }
  }
  return {type, text, blob: new Blob(chunks, {type})};
}

function showReply({ok, status, headers}, {type, text, blob}, request, sent) {
  say("status", [status, type, byteSize(blob.size)].filter(Boolean).join(" · "));
  attach("save-reply", blob.size ? blob : null);
  attach("picture", PICTURE.test(type) ? blob : null);
  $("save-reply").download = `reply.${type.match(/\/(?:x-)?(\w+)$/)?.[1].replace("plain", "txt") ?? "bin"}`;
  const cut = +headers.get("x-truncated-count");
  say("truncated", cut ? `The model did not read all of ${counted(cut, "text")}: it was over the length limit.` : "");
  if (type === JSON_TYPE && text.length < LONGEST_TEXT) {
    $("reply").textContent = indent(text);
    $("reply").scrollTop = 0;
  }
  // A stream's status is sent before it fails.
  const failure = ok ? type === "text/event-stream" && text.match(ERROR_EVENT)?.[1] : text || "{}";
  if (failure) {
    say("error", messageOf(status, failure));
    const body = parse(text);
    $("raw").open = !(isRecord(body) && `${Object.keys(body)}` === "code,type,message");  // that says no more
  } else if (type.includes("json") && text.length <= LONGEST_PARSED) {
    const {elements, isOnlyVectors} = viewOf(parseAs(type, text), request, sent);
    $("view").append(...elements);
    $("raw").open = !isOnlyVectors;
  }
}

function showTimings(header, firstByte, total) {
  const steps = [...(header ?? "").matchAll(/([\w-]+);dur=([\d.]+)/g)].map(([, name, ms]) => [name, +ms]);
  const times = [...(steps.length ? steps : [["first byte", firstByte]]), ["round trip", total]];
  $("timings").append(...times.map(([name, ms]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, `${ms.toFixed(ms < 1 ? 2 : ms < 100 ? 1 : 0)} ms`))));
}
