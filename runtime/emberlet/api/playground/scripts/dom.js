// Elements. Strings only ever become text nodes.

export const $ = id => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const note = text => make("p", {className: "note"}, text);

export const andMore = count => count > 0 && note(`And ${count.toLocaleString("en")} more.`);

export function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;  // a screen reader repeats an alert that is set again
  $(id).hidden = !text;
}

export function attach(id, blob) {
  const element = $(id), isImage = element.tagName === "IMG", property = isImage ? "src" : "href";
  URL.revokeObjectURL(element[property]);
  element.hidden = !blob;
  if (!blob) return;
  // A link has no type of its own, so opening it can never run it as a page.
  element[property] = URL.createObjectURL(isImage ? blob : new Blob([blob], {type: "application/octet-stream"}));
}

export const instead = action => event => { event.preventDefault(); action(event); };

export const byteSize = bytes =>
  bytes < 1e3 ? `${bytes} B` : bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
