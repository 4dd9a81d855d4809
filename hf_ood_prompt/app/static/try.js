// Try: what the model says about one photo.

import { answers, subject } from "./answers.js";
import { h } from "./dom.js";
import { dropZone, sources } from "./files.js";
import { card, grid, hint, label, row } from "./parts.js";
import { decide, inTurn, page, upload } from "./session.js";

function bar([name, share]) {
  return h("div", { className: "bar" }, h("span", null, name), h("b", null, `${Math.round(100 * share)}%`), h("meter", { value: share, "aria-label": name }));
}

function verdict(tried) {
  const stored = async () => (await upload([tried])).photos;
  return card(
    { key: "verdict" },
    h("h2", { id: "verdict", "aria-live": "polite" }, label(tried.label) + (tried.unsure ? ", but not sure" : "")),
    !tried.label && hint("If it were one of the classes:"),
    tried.top.map(bar),
    tried.looked && row(h("img", { className: "looked", src: tried.looked, alt: "Where it looked" }), hint("The bright part is where it looked for details.")),
    !page.state.read_only && [h("h3", null, "Wrong? Say what it is"), answers(stored)],
  );
}

export function tryOut() {
  const { tried } = page;
  const give = ([first]) => inTurn(() => decide(first.file, first.path));
  const zone = card(
    { id: "try", className: "card empty", ...dropZone(give) },
    tried ? [subject(tried.picture, tried.path), hint(tried.path)] : hint("Drop a photo here to see what the model says."),
    row(sources("Try a photo", give, true)),
  );
  return grid(zone, tried && verdict(tried));
}
