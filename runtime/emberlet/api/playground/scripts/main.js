// Starts the page, and joins its cards.

import {copyCurl} from "./curl.js";
import {$, instead} from "./dom.js";
import {askForKey, chosenModel, listModels, showChosen, useKey} from "./models.js";
import {clearReply, send, stop} from "./reply.js";
import {currentRequest, takeFile} from "./request.js";
import {credentials} from "./server.js";

async function run() {
  if (!chosenModel()) return;
  if (chosenModel().reload) {  // to know which files will answer
    clearReply("Running…");
    await listModels();
  }
  const request = currentRequest(), status = await send(request), {loaded, reload} = request.model;
  // A handler may answer 401 too, so on a server that has not asked for a key, only the list can tell.
  if (status === 401 && credentials.key) askForKey();
  else if (status && (status === 401 || reload || !loaded)) listModels();
}

function runFile(file) {
  if (!file || !chosenModel()) return;
  takeFile(file);
  run();
}

const hasFiles = transfer => transfer?.types.includes("Files");

$("unlock").onsubmit = instead(useKey);
$("model").onchange = $("function").onchange = showChosen;
$("request").onsubmit = instead(run);
$("stop").onclick = stop;
$("copy").onclick = copyCurl;
$("choose").onclick = () => $("chooser").click();
$("chooser").onchange = ({target}) => { runFile(target.files[0]); target.value = ""; };
$("preview").onerror = $("picture").onerror = ({target}) => { target.hidden = true; };
$("preview").onload = $("picture").onload = ({target}) => target.classList.toggle("tiny", target.naturalWidth < 96);
document.onkeydown = event => { if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) instead(run)(event); };
document.onpaste = event => {
  const {clipboardData} = event;
  // Cells copied from a spreadsheet come with a picture of themselves.
  const isTyping = event.target.matches?.("textarea, input") && clipboardData.types.includes("text/plain");
  if (hasFiles(clipboardData) && !isTyping) instead(() => runFile(clipboardData.files[0]))(event);
};
document.ondragover = document.ondragleave = document.ondrop = event => {
  if (!hasFiles(event.dataTransfer)) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") runFile(event.dataTransfer.files[0]);
};

listModels();
