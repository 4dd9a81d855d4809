// What the page knows, and its talk with the server. Every action names the photos and classes that were on screen.

export const page = {
  state: null, // the server's
  working: null, // { text, share }, of this page's own request
  notes: [], // [kind, text], until the next action
  selected: new Set(),
  skipped: new Set(),
  opened: new Set(), // strips that show all their photos
  tried: null,
  draw() {},
  drawStatus() {},
};
let queue = Promise.resolve();
let waiting = 0;

async function send(url, body, headers = {}) {
  const response = await fetch(url, { method: "POST", body, headers: { "X-App": "1", ...headers } }).catch(() => {
    throw new Error("The app does not answer. Is it still running?");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? "That did not work. Nothing was changed.");
  return answer;
}

// One at a time and in order, so that photos dropped meanwhile wait their turn.
export function inTurn(work) {
  if (!waiting++) page.notes = [];
  page.working ??= { text: "Working" };
  page.drawStatus();
  queue = queue.then(work).catch((error) => page.notes.push(["bad", error.message])).then(() => {
    if (!--waiting) page.working = null;
    page.draw();
  });
}

export async function call(action, details = {}) {
  const state = await send(`api/do/${action}`, JSON.stringify(details), { "Content-Type": "application/json" });
  if (state.message) page.notes.push(["", state.message]);
  page.state = state;
  page.selected.clear();
  if (isTriedStale()) await decideAgain();
}

// The photo on the Try screen is decided again after a change, but only once that screen is shown.
export const isTriedStale = () => location.hash === "#Try" && page.tried && page.tried.step !== page.state.step;
export const decideAgain = () => decide(page.tried.file, page.tried.path).catch(() => (page.tried = null));

export const act = (action, details) => inTurn(() => call(action, details));

export async function upload(files) {
  const photos = [];
  const failed = [];
  files = files.filter(({ path }) => !/(^|\/)(\.|Thumbs\.db$)/.test(path));
  for (const [index, { file, path }] of files.entries()) {
    page.working = { text: "Copying the photos into the project", share: index / files.length };
    page.drawStatus();
    try {
      photos.push((await send(`api/photos?name=${encodeURIComponent(path)}`, file)).photo);
    } catch (error) {
      failed.push(`${path} was left out, because ${error.message.replace(/\.$/, "")}.`);
    }
  }
  if (failed.length) page.notes.push(["bad", failed.slice(0, 3).join(" ") + (failed.length > 3 ? ` So were ${failed.length - 3} more.` : "")]);
  if (!files.length) page.notes.push(["bad", "There are no photos in that."]);
  page.working = { text: "Working" };
  return photos;
}

// Nothing happens if none of the files is a photo.
export function withPhotos(files, action, details) {
  inTurn(async () => {
    const photos = await upload(files);
    if (photos.length) await call(action, { ...details, photos });
  });
}

export async function decide(file, path) {
  const verdict = await send("api/try", file).catch((error) => {
    throw new Error(error.message.replace(/^it cannot/, `${path} cannot`));
  });
  page.notes.push(...verdict.notices.map((text) => ["warning", text]));
  page.tried = { ...verdict, file, path, step: page.state.step };
}

// Also shows what another window does, and the progress of work that a reload has outlived.
export async function follow() {
  try {
    const before = page.state;
    const state = await (await fetch(`api/state?known=${before?.step ?? -1}`)).json();
    if (page.state === before) {
      page.state = { ...before, ...state, lost: false };
      if ("step" in state && !waiting) page.draw();
      if (!waiting && isTriedStale()) inTurn(decideAgain);
    }
  } catch {
    if (page.state) page.state.lost = true;
  }
  if (page.state) page.drawStatus();
  if (!page.state?.read_only) setTimeout(follow, 700);
}
