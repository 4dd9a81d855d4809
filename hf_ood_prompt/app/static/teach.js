// Teach: a card of photos for each class.

import { move, nameOf, numberOf, rename } from "./classes.js";
import { h } from "./dom.js";
import { dropZone, picker, sources } from "./files.js";
import { NONE, box, button, card, counted, entered, form, grid, hint, label, offWhile, picture, quiet, row, taken } from "./parts.js";
import { act, call, finding, inTurn, isBusy, page, withPhotos } from "./session.js";
import { enlarge, fileName, strip } from "./tiles.js";

const MOST_DOUBTS = 3;
const doubt = ({ likelier }) => (likelier ? `looks like “${likelier}”` : "is unlike the others");

function nameBox(name, number) {
  const key = `name-${number}`;
  const finish = ({ target }) => {
    const typed = entered.get(key);
    if (typed === undefined || typed === target.dataset.sent) return;
    if (typed.trim() === name) return entered.delete(key);
    // Enter and leaving the box may both come before the reply.
    target.dataset.sent = typed;
    const done = () => {
      delete target.dataset.sent;
      if (entered.get(key) === typed) entered.delete(key);
    };
    inTurn(() => rename(number, typed).finally(done));
  };
  const onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter") finish(event);
    if (event.key === "Escape") taken(key);
  };
  return box(key, "Class name", { className: "name", value: entered.get(key) ?? name, onblur: finish, onkeydown });
}

function suspectRow(suspect, number, isFresh) {
  const { photo, likelier } = suspect;
  const off = offWhile(isBusy() || !isFresh);
  const image = h("img", { src: picture(photo), alt: `Enlarge ${fileName(photo)}` });
  return h(
    "div",
    { key: photo, className: "suspect", "data-suspect": photo },
    button(image, () => enlarge(photo), { key: "picture", className: "tile" }),
    h(
      "div",
      null,
      hint(`${fileName(photo)} ${doubt(suspect)}.`),
      row(button(`Move to “${label(likelier)}”`, () => move([photo], numberOf(likelier)), off), quiet("It is right", () => move([photo], number), off)),
    ),
  );
}

function about(name, photos, learned) {
  if (photos.length) return counted(photos.length);
  if (!name) return "Optional: drop photos of things that it should turn down.";
  return learned ? "Known by its name alone." : "Drop photos here.";
}

function classCard({ name, photos, learned }, found) {
  const number = numberOf(name);
  const actOn = (action) => inTurn(() => call(action, { name: nameOf(number) }));
  const add = (files) => withPhotos(files, (stored) => call("assign", { photos: stored, to: nameOf(number) }));
  const take = (dragged) => {
    const others = dragged.filter((photo) => !photos.includes(photo));
    if (others.length) move(others, number);
  };
  const remove = () => confirm(`Remove “${name}” and its ${counted(photos.length)}?`) && actOn("remove_class");
  const suspects = found.rows.filter((each) => each.label === name && photos.includes(each.photo));
  return card(
    { key: number, "data-class": label(name), "aria-label": label(name), ...dropZone(add, take) },
    name ? row(nameBox(name, number), quiet("Remove", remove)) : h("h2", null, NONE),
    hint(about(name, photos, learned)),
    strip(`card ${number}`, photos, new Map(suspects.map((each) => [each.photo, doubt(each)]))),
    row(sources(label(name), add), page.state.trained && !learned && button("Use the name alone", () => actOn("use_name"))),
    suspects.slice(0, MOST_DOUBTS).map((each) => suspectRow(each, number, found.isFresh)),
  );
}

function freshCard() {
  // Each dropped folder is a class, unless a name was typed.
  const add = (files) => {
    const given = taken("new-class");
    const folders = Map.groupBy(files, ({ path }) => given || (path.split("/").at(-2) ?? ""));
    for (const [name, own] of folders) withPhotos(own, (photos) => call("add_class", { name, photos }));
  };
  const take = (photos) => act("add_class", { name: taken("new-class"), photos });
  return card(
    { id: "fresh", className: "card empty", ...dropZone(add, take) },
    h("h2", null, "Add a class"),
    hint("Type its name, or drop photos or folders here. Four photos of each class are enough to start."),
    form(() => act("add_class", { name: taken("new-class") }), box("new-class", "Name of a new class"), h("button", null, "Add")),
    row(picker("Choose photos", add), picker("Choose a folder", add, true)),
  );
}

function training() {
  const { can_train } = page.state;
  const train = () => inTurn(() => page.state.trained || call("train"));
  const next = can_train ? "Train when your classes are ready." : "Add a class with some photos, then train.";
  return row(button("Train", train, { className: "primary", ...offWhile(!can_train) }), hint(`${next} It will say “${NONE}” to everything else.`));
}

export function teach() {
  const { cards, trained, quality } = page.state;
  const found = trained ? finding("suspects") : { rows: [] };
  return [trained ? hint(quality.join(" ")) : training(), grid(freshCard(), cards.map((each) => classCard(each, found)))];
}
