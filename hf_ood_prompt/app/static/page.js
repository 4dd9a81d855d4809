// The page: its tabs, and the one function that draws it. Each screen is drawn from the server's state.

import { h, keepingFocus, render } from "./dom.js";
import { NONE } from "./parts.js";
import { watchPresses, whenReleased } from "./presses.js";
import { review } from "./review.js";
import { decideAgain, follow, inTurn, isBusy, isTriedStale, page } from "./session.js";
import { share } from "./share.js";
import { history, status } from "./status.js";
import { sendStrictness, strictness } from "./strictness.js";
import { teach } from "./teach.js";
import { selectionBar } from "./tiles.js";
import { tryOut } from "./try.js";

const SCREENS = { Teach: teach, Try: tryOut, Review: review, Strictness: strictness, Share: share };
const fill = (id, ...children) => render(document.getElementById(id), children);

function draw() {
  const { state } = page;
  const asked = location.hash.slice(1);
  const chosen = state.trained && Object.hasOwn(SCREENS, asked) ? asked : "Teach";
  const name = state.read_only ? "Try" : chosen;
  const tab = (each) => {
    const isOpen = state.trained || each === "Teach";
    return h("a", { "aria-current": each === name, ...(isOpen ? { href: `#${each}` } : { title: "Train a model first" }) }, each);
  };
  document.body.classList.toggle("busy", isBusy());
  fill("about", state.read_only ? `It knows: ${state.classes.join(", ")}. To anything else it says “${NONE}”.` : `Saved as you go in ${state.project}`);
  fill("tabs", !state.read_only && Object.keys(SCREENS).map(tab));
  fill("status", status());
  fill("history", history());
  fill("screen", h("div", { key: name }, SCREENS[name]()));
  fill("selection", selectionBar(name === "Teach"));
}

let isDue = false;

function drawNow() {
  isDue = false;
  keepingFocus(draw);
}

// Not at once, since removing an element can set off a handler that asks for another drawing.
page.draw = () => {
  if (isDue || !page.state) return;
  isDue = true;
  queueMicrotask(() => whenReleased(drawNow));
};

addEventListener("hashchange", () => {
  page.selected.clear();
  sendStrictness();
  page.draw();
  if (isTriedStale()) inTurn(decideAgain);
});
// A photo that misses its card must not replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
watchPresses();
follow();
