// Strictness: the threshold, with the photos that it would send to the other side.

import { h } from "./dom.js";
import { NONE, button, card, counted, grid, hint, offWhile, picture, row } from "./parts.js";
import { act, call, complain, finding, inTurn, page } from "./session.js";
import { fileName } from "./tiles.js";

// A run of presses is one change, and so one step to undo.
const PAUSE_MS = 700;
const MOST_SHOWN = 24;
let draft = null; // { text, isSent }: what the controls show until the server has it
let start = null; // { value, step }: where the last move began, so that its photos stay on screen
let timer;
let isKeyDown = false;
let limits = null; // They stay while the screen is in use, or the slider would jump under the hand.

function edit({ target }) {
  clearTimeout(timer);
  if (!draft) start = { value: page.state.threshold.value };
  draft = { text: target.value };
  page.draw();
}

function sendSoon() {
  clearTimeout(timer);
  if (!isKeyDown) timer = setTimeout(sendStrictness, PAUSE_MS);
}

// Whether there was a move that had not been sent.
export function dropStrictness() {
  if (!draft || draft.isSent) return false;
  clearTimeout(timer);
  draft = null;
  page.draw();
  return true;
}

export function sendStrictness() {
  const own = draft;
  if (!own || own.isSent) return;
  const value = Number.parseFloat(own.text);
  if (!Number.isFinite(value)) {
    dropStrictness();
    return complain("Type a number. The setting has not changed.");
  }
  own.isSent = true;
  const done = () => {
    if (draft === own) draft = null;
    start.step = page.state.step;
  };
  inTurn(() => call("set_threshold", { value }).finally(done));
}

function onkeydown(event) {
  if (event.key === "Enter") sendStrictness();
  else if (event.key === "Escape") dropStrictness();
  else if (/^(Arrow|Page|Home|End)/.test(event.key)) {
    isKeyDown = true;
    clearTimeout(timer);
  }
}

function letGo(event) {
  const wasDown = isKeyDown;
  isKeyDown = false;
  if (wasDown || event.type === "blur") sendSoon();
}

function automatic() {
  dropStrictness();
  start = null;
  if (page.state.threshold.chosen || draft) act("set_threshold", { value: null });
}

function crossing(title, rows, from, to) {
  const crossed = rows.filter(({ score }) => score >= from !== score >= to);
  // Those nearest the new setting say most about it.
  crossed.sort((one, other) => Math.abs(one.score - to) - Math.abs(other.score - to));
  const tile = ({ photo }) => h("span", { key: photo, className: "tile", "data-photo": photo }, h("img", { src: picture(photo), alt: fileName(photo), title: fileName(photo) }));
  const way = to > from ? `now “${NONE}”` : "now accepted";
  return card(
    { key: title, "data-crossing": title },
    h("h2", null, title),
    hint(`It keeps ${rows.filter(({ score }) => score >= to).length} of ${rows.length}. `, from !== to && (crossed.length ? `This move changes ${counted(crossed.length)}, ${way}:` : "This move changes none of them.")),
    h("div", { className: "strip" }, crossed.slice(0, MOST_SHOWN).map(tile)),
  );
}

export function strictness() {
  const { threshold, sorted, step } = page.state;
  if (!threshold) return hint("This model has no such setting yet. It gets one with more photos.");
  const isMoved = draft || start?.step === step;
  if (!isMoved || !limits) limits = { min: Math.floor(threshold.low), max: Math.ceil(threshold.high) };
  const text = draft?.text ?? String(Number(threshold.value.toFixed(2)));
  const from = isMoved ? start.value : threshold.value;
  const to = draft?.text ? Number(draft.text) : threshold.value;
  const handlers = { oninput: edit, onchange: sendSoon, onkeydown, onkeyup: letGo, onblur: letGo, onpointerdown: () => clearTimeout(timer), onpointerup: (event) => event.target.type === "range" && sendSoon() };
  const own = finding("scores").rows;
  const setting = card(
    null,
    h("h2", null, "How strict should it be?"),
    hint(`A stricter model says “${NONE}” more often: to more unknown things, but also to more of your own. Move the slider to see which photos change sides.`),
    row("Lenient", h("input", { id: "slider", type: "range", ...limits, step: 0.05, value: text, ...handlers, "aria-label": "Strictness" }), "Strict"),
    row(
      h("input", { id: "cut", type: "number", step: "any", value: text, ...handlers, "aria-label": "Strictness as a number" }),
      button("Make it automatic again", automatic, offWhile(!threshold.chosen && !draft)),
    ),
    h("p", null, threshold.text),
    !sorted.length && hint("Drop photos under Review to see what it does to those too."),
  );
  return [setting, grid(own.length && crossing("Your photos, judged as if they were new", own, from, to), sorted.length && crossing("Photos under Review", sorted, from, to))];
}
