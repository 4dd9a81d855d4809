// Rows of photos, which can be selected, dragged and enlarged.

import { move, numberOf } from "./classes.js";
import { h, render } from "./dom.js";
import { button, counted, entered, form, hint, label, offWhile, picture, quiet, row } from "./parts.js";
import { act, page } from "./session.js";

const SHOWN = 18;
const opened = new Set(); // strips that show all their photos
const stops = new Map(); // each strip's one photo that Tab goes to

export function fileName(photo) {
  const reviewed = ["#Review", "#Strictness"].includes(location.hash) && page.state.pool_names[photo];
  return (reviewed ? reviewed.join(", ") : page.state.file_names[photo]) || "A photo without a name";
}

export function enlarge(photo) {
  const dialog = document.getElementById("enlarged");
  const name = fileName(photo);
  render(dialog, h("img", { key: photo, src: `${picture(photo)}?large=true`, alt: name }), row(hint(name), button("Close", () => dialog.close())));
  dialog.showModal();
}

function toggle(photo) {
  if (!page.selected.delete(photo)) page.selected.add(photo);
  page.draw();
}

function walk(event) {
  const tiles = [...event.currentTarget.querySelectorAll("button")];
  const at = tiles.indexOf(event.target);
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns, Home: 0, End: tiles.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  tiles[to]?.focus();
}

let lastClicked;

function tile(photo, mark, more) {
  const name = mark ? `${fileName(photo)}: ${mark}` : fileName(photo);
  const onclick = (event) => {
    // The second half of a double click counts only where the first half went.
    if (event.detail > 1 && lastClicked !== event.currentTarget) return;
    lastClicked = event.currentTarget;
    toggle(photo);
    if (event.detail === 2) enlarge(photo);
  };
  const ondragstart = (event) => {
    page.dragged = page.selected.has(photo) ? [...page.selected] : [photo];
    event.dataTransfer.setData("application/x-photos", "");
  };
  const properties = { key: photo, className: mark ? "tile marked" : "tile", title: name, "data-photo": photo, "data-repeats": true };
  const dragging = { draggable: true, ondragstart, ondragend: () => (page.dragged = null) };
  const image = h("img", { loading: "lazy", src: picture(photo), alt: name, draggable: false });
  return button(image, onclick, { ...properties, ...dragging, "aria-pressed": page.selected.has(photo), ...more });
}

// `marks` has a few words for each photo that stands out. Those are never among the hidden ones.
export function strip(key, photos, marks = new Map()) {
  const lacking = new Set(page.state.without_picture);
  const marked = photos.filter((photo) => marks.has(photo)).slice(0, SHOWN);
  const few = new Set([...new Set([...marked, ...photos.slice(-SHOWN).reverse()])].slice(0, SHOWN));
  const shown = opened.has(key) ? photos : photos.filter((photo) => few.has(photo));
  const stop = shown.includes(stops.get(key)) ? stops.get(key) : shown.find((photo) => !lacking.has(photo));
  const one = (photo) => {
    if (lacking.has(photo)) return h("span", { key: photo, className: "tile", title: "This photo came with the model, and its file is not here." });
    const onfocus = () => {
      stops.set(key, photo);
      page.draw();
    };
    return tile(photo, marks.get(photo), { tabIndex: photo === stop ? 0 : -1, onfocus });
  };
  const showAll = () => {
    opened.add(key);
    page.draw();
  };
  return [h("div", { className: "strip", onkeydown: walk }, shown.map(one)), shown.length < photos.length && quiet(`Show all ${photos.length}`, showAll)];
}

export function selectionBar(canRemove) {
  const photos = [...page.selected];
  if (!photos.length) {
    entered.delete("destination");
    return null;
  }
  const destination = entered.get("destination") ?? "";
  // Arrow keys change a list at once, so only the button moves anything.
  const onchange = (event) => {
    entered.set("destination", event.target.value);
    page.draw();
  };
  const options = page.state.cards.map(({ name }) => h("option", { value: String(numberOf(name)) }, label(name)));
  const list = h("select", { onchange, "aria-label": "Move to", value: destination }, h("option", { value: "" }, "Move to…"), options);
  const cancel = () => {
    page.selected.clear();
    page.draw();
  };
  return row(
    h("b", null, photos.length === 1 ? fileName(photos[0]) : `${counted(photos.length)} selected`),
    form(() => move(photos, Number(destination)), list, h("button", offWhile(!destination), "Move")),
    photos.length === 1 && button("Enlarge", () => enlarge(photos[0])),
    canRemove && button("Remove", () => act("remove_photos", { photos })),
    quiet("Cancel", cancel),
  );
}
