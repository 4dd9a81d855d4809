// Review: unsorted photos as the model sorts them, and its questions.

import { answers, mustWait, subject } from "./answers.js";
import { move, numberOf } from "./classes.js";
import { h } from "./dom.js";
import { dropZone, picker } from "./files.js";
import { NONE, button, card, counted, grid, hint, label, offWhile, picture, quiet, row } from "./parts.js";
import { act, call, isBusy, page, withPhotos } from "./session.js";
import { enlarge, fileName, strip } from "./tiles.js";

// In the order in which they come back, after the other questions.
const skipped = new Set();

const filesOf = (rows) => rows.reduce((sum, { photo }) => sum + page.state.pool_names[photo].length, 0);

function question() {
  const { questions, sorted } = page.state;
  const [photo] = [...questions.filter((each) => !skipped.has(each)), ...[...skipped].filter((each) => questions.includes(each))];
  if (!photo) return null;
  const skip = () => {
    skipped.delete(photo);
    skipped.add(photo);
    page.draw();
  };
  const guess = label(sorted.find((each) => each.photo === photo).label);
  return card(
    { id: "question", "data-photo": photo },
    h("h2", null, "What is this?"),
    subject(picture(photo), fileName(photo)),
    row(hint(fileName(photo)), quiet("Enlarge", () => enlarge(photo))),
    row(hint(`${questions.length} to go. Its guess: ${guess}.`, skipped.has(photo) && " You skipped this one before."), quiet("Skip", skip, offWhile(mustWait() || questions.length < 2))),
    answers(() => [photo]),
  );
}

function conditions() {
  const { sorted, questions, rejected_at_first } = page.state;
  const now = filesOf(sorted.filter((each) => !each.label));
  return card(
    { id: "conditions", className: "card advice" },
    h("h2", null, "These photos look different from the ones it learned"),
    hint("The camera, the light or the background has probably changed."),
    h(
      "ol",
      null,
      h("li", null, questions.length ? "Answer its questions. It asks about each class in turn, and about two answers for each teach it the new look." : "You have answered its questions."),
      h("li", null, `Watch “${NONE}”: it had ${rejected_at_first} of the ${counted(filesOf(sorted))} at first, and has ${now} now.`),
      h("li", null, "If photos of your classes are still in there, move a few to their class, or let it ask more."),
    ),
  );
}

function zone() {
  const { sorted, questions } = page.state;
  const give = (files) => withPhotos(files, (photos, names) => call("review", { photos, names }));
  const text = sorted.length
    ? "Drop more photos here to add them to these. Select photos below, or drag them, to move them to the right class."
    : "Drop a folder of photos here. The model sorts them, and asks about those that would teach it most.";
  return card(
    { id: "folder", className: "card empty", ...dropZone(give) },
    hint(text),
    row(picker("Choose a folder", give, true), picker("Choose photos", give)),
    sorted.length && row(
      h("a", { className: "button", href: "api/sorted.csv", download: "sorted.csv" }, "Download the table"),
      !questions.length && button("Ask me more", () => act("review", { photos: [] }), offWhile(isBusy())),
      quiet("Clear these photos", () => act("clear_review")),
    ),
  );
}

// `name` is the class that takes photos which are dragged here.
function group(title, rows, name) {
  const { changed } = page.state;
  const photos = rows.map((each) => each.photo);
  const marks = new Map(photos.filter((photo) => photo in changed).map((photo) => [photo, `was “${label(changed[photo])}” before the last change`]));
  const take = (dragged) => {
    const others = dragged.filter((photo) => !photos.includes(photo));
    if (others.length) move(others, numberOf(name));
  };
  const key = name === undefined ? "unsure" : `group ${numberOf(name)}`;
  return card(
    { key, "data-group": title, "aria-label": title, ...(name === undefined ? {} : dropZone(null, take)) },
    h("h2", null, title),
    hint(counted(filesOf(rows)), marks.size && `. The last change brought ${marks.size} here, marked with a dot.`),
    strip(key, photos, marks),
  );
}

export function review() {
  const { sorted, cards, rejected_at_first } = page.state;
  const unsure = sorted.filter((each) => each.unsure);
  const ofClass = ({ name }) => group(label(name), sorted.filter((each) => !each.unsure && each.label === name), name);
  return [
    rejected_at_first !== null && conditions(),
    grid(question(), zone(), unsure.length && group("Not sure", unsure), sorted.length && cards.map(ofClass)),
  ];
}
