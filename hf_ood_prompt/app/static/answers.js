// The buttons with which the user says what a photo is.

import { h } from "./dom.js";
import { box, button, entered, form, label, offWhile, row, taken } from "./parts.js";
import { call, inTurn, isBusy, page } from "./session.js";

// Nobody can have judged a photo in less, so an earlier press was meant for the one before.
const GLANCE_MS = 400;
let shown = { source: null, isSeen: false };

// The photo to answer for. A name that was half typed for another one goes.
export function subject(source, alt) {
  if (shown.source !== source) {
    shown = { source, isSeen: false };
    entered.delete("answer");
  }
  const own = shown;
  const seen = () => {
    own.isSeen = true;
    page.draw();
  };
  const arrived = () => setTimeout(seen, GLANCE_MS);
  return h("img", { key: source, className: "large", src: source, alt, onload: arrived, onerror: arrived });
}

export const mustWait = () => isBusy() || !shown.isSeen;

// `photos` gives the very photos that are on screen.
export function answers(photos) {
  const answer = (action, details) => inTurn(async () => call(action, { ...details, photos: await photos() }));
  const typed = () => {
    const name = taken("answer");
    if (name) answer("add_class", { name });
  };
  const off = offWhile(mustWait());
  return [
    row(page.state.cards.map(({ name }) => button(label(name), () => answer("assign", { to: name }), off))),
    form(typed, box("answer", "Or type a new class"), h("button", off, "Answer")),
  ];
}
