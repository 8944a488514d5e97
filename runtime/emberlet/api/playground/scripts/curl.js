// The same request as a curl command, and what that command needs.

import {$, attach} from "./dom.js";
import {JSON_TYPE} from "./formats.js";
import {base, credentials} from "./server.js";

const LONGEST_INLINE_BODY = 2000;

const quote = word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function showCurl({path, type, text, file, body}) {
  // A shell limits an argument's length, and a terminal acts on pasted control characters.
  const inline = !file && text.length <= LONGEST_INLINE_BODY && !/[\0-\t\v-\x1f\x7f]/.test(text);
  const name = file?.name ?? (type === JSON_TYPE ? "request.json" : "request.txt");
  $("curl").textContent = [
    `curl ${quote(base + path)}`,
    ...(credentials.key ? ['-H "x-api-key: $API_KEY"'] : []),
    `-H ${quote(`content-type: ${type}`.trim())}`,
    inline ? `--data-raw ${quote(text)}` : `--data-binary ${quote(name === "-" ? "@./-" : `@${name}`)}`,
  ].join(" \\\n  ");
  $("needs-key").hidden = !credentials.key;
  $("needs-file").hidden = inline;
  Object.assign($("save-request"), {download: name, textContent: `Save ${name}`});
  attach("save-request", inline ? null : body);
  $("copy").textContent = "Copy";
}

export async function copyCurl() {
  try {
    await navigator.clipboard.writeText($("curl").textContent);
    $("copy").textContent = "Copied";
  } catch {  // plain HTTP has no clipboard
    getSelection().selectAllChildren($("curl"));
    $("copy").textContent = "Selected";
  }
}
