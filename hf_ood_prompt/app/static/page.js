// The screens. Each is drawn from the server's state, and keeps no list of its own.

import { button, counted, droppable, form, h, hint, openCamera, picker, row } from "./parts.js";
import { act, call, decide, decideAgain, follow, inTurn, isTriedStale, page, upload, withPhotos } from "./session.js";

const NONE = "None of these";
const SHOWN = 18;
const label = (name) => name || NONE;
const card = (properties, ...children) => h("section", { className: "card", ...properties }, children);
const picture = (photo) => `api/pictures/${photo}`;
const typed = {}; // Text boxes keep their text when the screen is drawn again.
const box = (key, placeholder, value = "") =>
  h("input", { id: key, placeholder, "aria-label": placeholder, value: typed[key] ?? value, oninput: (event) => (typed[key] = event.target.value) });

function taken(input) {
  delete typed[input.id];
  return input.value;
}

function strip(key, photos) {
  const lacking = new Set(page.state.without_picture);
  const tile = (photo) => {
    if (lacking.has(photo)) return h("span", { className: "tile", title: "This photo came with the model, and its file is not here." });
    const toggle = () => {
      page.selected.delete(photo) || page.selected.add(photo);
      element.setAttribute("aria-pressed", page.selected.has(photo));
      drawSelection();
    };
    const image = h("img", { loading: "lazy", src: picture(photo), alt: "A photo", draggable: false });
    const element = button(image, toggle, { className: "tile", "aria-pressed": page.selected.has(photo), "data-photo": photo });
    return element;
  };
  const shown = page.opened.has(key) ? photos : photos.slice(-SHOWN);
  const more = shown.length < photos.length && button(`Show all ${photos.length}`, () => (page.opened.add(key), draw()), { className: "quiet" });
  return [h("div", { className: "strip" }, shown.map(tile)), more];
}

function sources(title, onfiles, once) {
  return [picker(once ? "Choose a photo" : "Add photos", onfiles), button("Webcam", () => openCamera(title, onfiles, once))];
}

function classCard({ name, photos, learned }) {
  const add = (files) => withPhotos(files, "assign", { to: name });
  const rename = (event) => event.target.isConnected && act("rename", { name, to: event.target.value });
  const remove = () => confirm(`Remove “${name}” and its ${counted(photos.length)}?`) && act("remove_class", { name });
  const element = card(
    { "data-class": label(name) },
    name
      ? row(h("input", { className: "name", value: name, onchange: rename, "aria-label": "Class name" }), button("Remove", remove, { className: "quiet" }))
      : h("h2", null, NONE),
    hint(photos.length ? counted(photos.length) : !name ? "Optional: drop photos of things that it should turn down." : learned ? "Known by its name alone." : "Drop photos here."),
    strip(`card ${name}`, photos),
    row(sources(label(name), add), page.state.trained && !learned && button("Use the name alone", () => act("use_name", { name }))),
  );
  return droppable(element, add);
}

function teach() {
  const { cards, trained, quality } = page.state;
  const name = box("new-class", "Name of a new class");
  // Each dropped folder is a class, unless a name was typed.
  const add = (files) => {
    const given = taken(name);
    const folders = Map.groupBy(files, ({ path }) => given.trim() || (path.split("/").at(-2) ?? ""));
    for (const [folder, own] of folders) withPhotos(own, "add_class", { name: folder });
  };
  const fresh = card(
    { id: "fresh", className: "card empty" },
    h("h2", null, "Add a class"),
    hint("Type its name, or drop photos or folders here. Four photos of each class are enough to start."),
    form(() => act("add_class", { name: taken(name) }), name, h("button", null, "Add")),
    row(picker("Choose photos", add), picker("Choose a folder", add, true)),
  );
  return [
    trained
      ? hint(quality.join(" "))
      : row(button("Train", () => act("train"), { className: "primary", disabled: cards.length < 2 }), hint("Add your classes, then train. It will say “None of these” to everything else.")),
    h("div", { className: "grid" }, droppable(fresh, add), cards.map(classCard)),
  ];
}

// `photos` gives the very photos that are on screen.
function answers(key, photos) {
  const answer = (action, details) =>
    inTurn(async () => call(action, { ...details, photos: await photos() }));
  const name = box(key, "Or type a new class");
  return [
    row(page.state.cards.map((each) => button(label(each.name), () => answer("assign", { to: each.name })))),
    form(() => name.value.trim() && answer("add_class", { name: taken(name) }), name, h("button", null, "Answer")),
  ];
}

function tryOut() {
  const { tried, state } = page;
  const give = ([first]) => first && inTurn(() => decide(first.file, first.path));
  const zone = card(
    { id: "try", className: "card empty" },
    tried ? h("img", { className: "large", src: tried.picture, alt: "Your photo" }) : hint("Drop a photo here to see what the model says."),
    row(sources("Try a photo", give, true)),
  );
  const bar = ([name, share]) => h("div", { className: "bar" }, h("span", null, name), h("b", null, `${Math.round(100 * share)}%`), h("meter", { value: share }));
  const verdict = tried && card(
    null,
    h("h2", { id: "verdict" }, label(tried.label) + (tried.unsure ? ", but not sure" : "")),
    !tried.label && hint("If it were one of the classes:"),
    tried.top.map(bar),
    tried.looked && row(h("img", { className: "looked", src: tried.looked, alt: "Where it looked" }), hint("The bright part is where it looked for details.")),
    !state.read_only && [h("h3", null, "Wrong? Say what it is"), answers("correction", () => upload([tried]))],
  );
  return h("div", { className: "grid" }, droppable(zone, give), verdict);
}

function review() {
  const { sorted, cards } = page.state;
  const questions = page.state.questions.filter((photo) => !page.skipped.has(photo));
  const [photo] = questions;
  const give = (files) => withPhotos(files, "review");
  const groups = [
    ["Not sure", sorted.filter((each) => each.unsure)],
    ...cards.map(({ name }) => [label(name), sorted.filter((each) => !each.unsure && each.label === name)]),
  ].filter(([, own]) => own.length);
  const zone = card(
    { id: "folder", className: "card empty" },
    hint("Drop a folder of photos here. The model sorts them, and asks about those that would teach it most."),
    row(picker("Choose a folder", give, true), picker("Choose photos", give), sorted.length && h("a", { className: "button", href: "api/sorted.csv", download: "sorted.csv" }, "Download the table")),
    sorted.length && hint("Click photos below to select them, and then move them to the right class."),
  );
  const question = photo && card(
    { id: "question", "data-photo": photo },
    h("h2", null, "What is this?"),
    h("img", { className: "large", src: picture(photo), alt: "The photo to answer for" }),
    row(hint(`${questions.length} to go. Its guess: ${label(sorted.find((each) => each.photo === photo).label)}`), button("Skip", () => (page.skipped.add(photo), draw()), { className: "quiet" })),
    answers("answer", () => [photo]),
  );
  const group = ([name, own], index) => card({ "data-group": name }, h("h2", null, name), hint(counted(own.length)), strip(`group ${index}`, own.map((each) => each.photo)));
  return h("div", { className: "grid" }, question, droppable(zone, give), groups.map(group));
}

function strictness() {
  const { threshold, sorted } = page.state;
  if (!threshold) return hint("This model has no such setting yet. It gets one with more photos.");
  const rounded = Number(threshold.value.toFixed(2));
  const set = ({ target }) => {
    if (!target.isConnected) return;
    if (Number.isFinite(target.valueAsNumber)) return act("set_threshold", { value: target.valueAsNumber });
    page.notes = [["bad", "Type a number. The setting has not changed."]];
    draw();
  };
  const limits = { min: Math.floor(threshold.low), max: Math.ceil(threshold.high), step: 0.05 };
  return card(
    null,
    h("h2", null, "How strict should it be?"),
    hint("A stricter model says “None of these” more often: to more unknown things, but also to more of your own."),
    row("Lenient", h("input", { id: "slider", type: "range", ...limits, value: rounded, onchange: set, "aria-label": "Strictness" }), "Strict"),
    row(h("input", { id: "cut", type: "number", step: "any", value: rounded, onchange: set, "aria-label": "Strictness as a number" }), threshold.chosen && button("Make it automatic again", () => act("set_threshold", { value: null }))),
    h("p", null, threshold.text),
    sorted.length && h("p", null, `It turns down ${sorted.filter((each) => !each.label).length} of the ${counted(sorted.length)} under Review.`),
  );
}

function share() {
  const [folder, repo] = [box("output", "Folder", "my-model"), box("repo", "user/name")];
  const [overwrite, isPrivate] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox", checked: true })];
  return h(
    "div",
    { className: "grid" },
    card(null, h("h2", null, "Download"), hint("Your work is saved as you go. These give you the finished model, without the photos."), row(h("a", { className: "button primary", href: "api/model.zip", download: "model.zip" }, "Download as a zip file"))),
    card(null, h("h2", null, "Save to a folder"), hint("On the computer where the app runs."), form(() => act("save", { folder: folder.value, overwrite: overwrite.checked }), folder, h("button", null, "Save")), h("label", null, overwrite, " Replace a model that is there")),
    card(null, h("h2", null, "Upload to Hugging Face"), hint("It uses this computer's login. Someone who has the model can learn what your photos show."), form(() => act("push", { repo: repo.value, private: isPrivate.checked }), repo, h("button", null, "Upload")), h("label", null, isPrivate, " Keep it private")),
  );
}

const SCREENS = { Teach: teach, Try: tryOut, Review: review, Strictness: strictness, Share: share };
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children.flat(Infinity).filter(Boolean));

function drawSelection() {
  const photos = [...page.selected];
  const move = (event) => act("assign", { photos, to: page.state.cards[event.target.selectedIndex - 1].name });
  fill("selection", photos.length && row(
    h("b", null, `${counted(photos.length)} selected`),
    h("select", { onchange: move, "aria-label": "Move to" }, h("option", null, "Move to…"), page.state.cards.map((each) => h("option", null, label(each.name)))),
    location.hash !== "#Review" && button("Remove", () => act("remove_photos", { photos })),
    button("Cancel", () => (page.selected.clear(), draw()), { className: "quiet" }),
  ));
}

let shownStatus;
function drawStatus() {
  const { state, notes, working } = page;
  const busy = state.busy?.share != null ? state.busy : working ?? state.busy;
  // A class's button must not be pressed for a photo that is about to change. Drops and the webcam may queue up.
  document.body.classList.toggle("busy", Boolean(busy));
  for (const each of document.querySelectorAll("main :is(button, select, input:not([type=file], [type=range])), #selection :is(button, select)")) each.inert = Boolean(busy);
  const status = JSON.stringify([busy, notes, state.step, state.notices, state.lost]);
  if (status === shownStatus) return;
  shownStatus = status;
  const note = (kind, ...children) => h("div", { className: `note ${kind}` }, children);
  const undo = state.can_undo && button("Undo", () => act("undo", { step: state.step }));
  fill(
    "status",
    state.lost && note("bad", "The app does not answer. Your work is saved. Start the app again to go on."),
    busy
      ? note("", h("span", null, `${busy.text}…`), h("progress", busy.share == null ? null : { value: busy.share }))
      : [notes.map(([kind, text]) => note(kind, text)), state.news && note(state.warnings.length ? "warning" : "", h("span", null, [state.news, ...state.warnings].join(" ")), undo), (state.notices ?? []).map((text) => note("warning", text))],
  );
}

function draw() {
  const { state } = page;
  const focused = document.activeElement?.id;
  const asked = location.hash.slice(1);
  const name = state.read_only ? "Try" : state.trained && asked in SCREENS ? asked : "Teach";
  fill("about", state.read_only ? `It knows: ${state.classes.join(", ")}. To anything else it says “${NONE}”.` : `Saved as you go in ${state.project}`);
  const tab = (each) => h("a", { "aria-current": each === name, ...(state.trained || each === "Teach" ? { href: `#${each}` } : { title: "Train a model first" }) }, each);
  fill("tabs", !state.read_only && Object.keys(SCREENS).map(tab));
  fill("screen", SCREENS[name]());
  drawSelection();
  drawStatus();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

Object.assign(page, { draw, drawStatus });
addEventListener("hashchange", () => {
  page.selected.clear();
  draw();
  if (isTriedStale()) inTurn(decideAgain);
});
// A photo that misses its card must not replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
follow();
