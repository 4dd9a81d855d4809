// The line that says what happened, with Undo and Redo.

import { h } from "./dom.js";
import { button, offWhile } from "./parts.js";
import { call, inTurn, isBusy, page } from "./session.js";
import { dropStrictness } from "./strictness.js";

const note = (kind, ...children) => h("div", { className: `note ${kind}` }, children);

export function status() {
  const { state, notes, working, isLost } = page;
  const busy = state.busy?.share != null ? state.busy : working ?? state.busy;
  const lost = isLost && note("bad", "The app does not answer. Your work is saved. Start the app again to go on.");
  if (busy) return [lost, note("", h("span", null, `${busy.text}…`), h("progress", { value: busy.share ?? undefined }))];
  return [
    lost,
    notes.map(([kind, text]) => note(kind, text)),
    state.news && note(state.warnings.length ? "warning" : "", [state.news, ...state.warnings].join(" ")),
    (state.notices ?? []).map((text) => note("warning", text)),
  ];
}

export function history() {
  const { to_undo, to_redo, read_only } = page.state;
  const travel = (action) => {
    // A move of the slider that is not saved yet is the last thing that the user did.
    if (dropStrictness() && action === "undo") return;
    page.selected.clear();
    inTurn(() => call(action, { step: page.state.step }));
  };
  const one = (text, action, news) => button(text, () => travel(action), { title: news ? `${text}: ${news}` : undefined, ...offWhile(news === null || isBusy()) });
  return !read_only && [one("Undo", "undo", to_undo), one("Redo", "redo", to_redo)];
}
