// Building blocks of the screens.

import { h } from "./dom.js";
import { page } from "./session.js";

export const NONE = "None of these";
export const label = (name) => name || NONE;
export const counted = (count) => `${count} photo${count === 1 ? "" : "s"}`;
export const picture = (photo) => `api/pictures/${photo}`;

export const hint = (...text) => h("p", { className: "hint" }, text);
export const row = (...children) => h("div", { className: "row" }, children);
export const grid = (...children) => h("div", { className: "grid" }, children);
export const card = (properties, ...children) => h("section", { className: "card", tabIndex: -1, ...properties }, children);
export const button = (text, onclick, more) => h("button", { onclick, type: "button", key: text, ...more }, text);
export const quiet = (text, onclick, more) => button(text, onclick, { className: "quiet", ...more });
// Unlike `disabled`, this leaves the focus where it is.
export const offWhile = (isOff) => ({ "aria-disabled": Boolean(isOff) });

export function form(onsubmit, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return h("form", { className: "row", onsubmit: submit }, children);
}

// What was typed or ticked, by what it is for. It stays until it is taken.
export const entered = new Map();

export function box(key, placeholder, more) {
  const oninput = (event) => entered.set(key, event.target.value);
  return h("input", { id: key, placeholder, "aria-label": placeholder, value: entered.get(key) ?? "", oninput, ...more });
}

export function tick(key, text) {
  const onchange = (event) => entered.set(key, event.target.checked);
  return h("label", null, h("input", { type: "checkbox", checked: Boolean(entered.get(key)), onchange }), ` ${text}`);
}

export function taken(key) {
  const text = entered.get(key) ?? "";
  entered.delete(key);
  page.draw();
  return text.trim();
}
