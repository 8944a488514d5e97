// Calls to the server that sent the page.

import {parse} from "./formats.js";

// The page's own address holds any stage prefix, which the server may never see.
const ownPath = document.documentElement.dataset.path.replace(/\/$/, "");
export const base = location.origin + location.pathname.replace(new RegExp(`(${ownPath})?/*$`), "/");

export const credentials = {key: ""};  // never stored

export async function call(path, options = {}) {
  const headers = {...options.headers, ...(credentials.key && {"x-api-key": credentials.key})};
  const response = await fetch(base + path, {...options, headers, redirect: "manual"});
  if (response.type === "opaqueredirect") throw new Error("The reply is a redirect, which this page does not follow.");
  return response;
}

// For the page's own routes.
export async function get(path, signal) {
  const response = await call(path, {signal}), {status} = response;
  if (response.ok) return response;
  const refusal = credentials.key ? "The API key was refused." : "This server needs an API key.";
  const message = status === 401 ? refusal : messageOf(status, await response.text());
  throw Object.assign(new Error(message), {status});
}

export function messageOf(status, text) {
  const body = parse(text), message = body?.message ?? body?.error;
  return typeof message === "string" && message ? message : `The server answered ${status}.`;
}
