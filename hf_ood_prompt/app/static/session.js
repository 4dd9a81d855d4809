// What the page knows, and its talk with the server. Every action names the photos and classes that were on screen.

export const page = {
  state: null, // the server's
  working: null, // { text, share }, of this page's own request
  notes: [], // [kind, text], until the next action
  isLost: false,
  selected: new Set(),
  dragged: null, // photos
  tried: null,
  draw() {},
};
const POLL_MS = 700;
let queue = Promise.resolve();
let waiting = 0;

class Lost extends Error {}

export const isBusy = () => Boolean(page.working ?? page.state.busy);

export function complain(text) {
  page.notes = [["bad", text]];
  page.draw();
}

async function send(url, body, type = "application/octet-stream") {
  const response = await fetch(url, { method: "POST", body, headers: { "X-App": "1", "Content-Type": type } }).catch(() => {
    throw new Lost("Your last action may not have arrived. Check it, and repeat it if need be.");
  });
  page.isLost = false;
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) throw new Error("The app asks for its password. Reload the page.");
  if (!response.ok) throw new Error(answer.error ?? "That did not work. Nothing was changed.");
  return answer;
}

// One at a time and in order, so that whatever is done meanwhile waits its turn.
export function inTurn(work) {
  if (!waiting++) page.notes = [];
  page.working ??= { text: "Working" };
  page.draw();
  const failed = (error) => {
    page.isLost ||= error instanceof Lost;
    page.notes.push(["bad", error.message]);
  };
  queue = queue.then(work).catch(failed).then(() => {
    if (!--waiting) page.working = null;
    page.draw();
  });
}

export async function call(action, details = {}) {
  const state = await send(`api/do/${action}`, JSON.stringify(details), "application/json");
  if (state.message) page.notes.push(["", state.message]);
  page.state = state;
  for (const photo of details.photos ?? []) page.selected.delete(photo);
  if (isTriedStale()) await decideAgain();
}

export const act = (action, details) => inTurn(() => call(action, details));

// The photo on the Try screen is decided again after a change, but only once that screen is shown.
export const isTriedStale = () => location.hash === "#Try" && page.tried && page.tried.step !== page.state.step;
export const decideAgain = () => decide(page.tried.file, page.tried.path).catch(() => (page.tried = null));

export async function upload(files) {
  const stored = { photos: [], names: [] };
  const failed = [];
  for (const [index, { file, path }] of files.entries()) {
    page.working = { text: "Copying the photos into the project", share: index / files.length };
    page.draw();
    try {
      await checkReadable(file);
      stored.photos.push((await send(`api/photos?name=${encodeURIComponent(path)}`, file)).photo);
      stored.names.push(path);
    } catch (error) {
      if (error instanceof Lost) throw error;
      failed.push(`${path} was left out, because ${error.message.replace(/\.$/, "")}.`);
    }
  }
  if (failed.length) page.notes.push(["bad", failed.slice(0, 3).join(" ") + (failed.length > 3 ? ` So were ${failed.length - 3} more.` : "")]);
  page.working = { text: "Working" };
  return stored;
}

// Sending such a file fails just as if the app were gone.
function checkReadable(file) {
  return file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error("it cannot be opened");
  });
}

// Nothing happens if none of the files is a photo.
export function withPhotos(files, use) {
  inTurn(async () => {
    const { photos, names } = await upload(files);
    if (photos.length) await use(photos, names);
  });
}

export async function decide(file, path) {
  const verdict = await checkReadable(file).then(() => send("api/try", file)).catch((error) => {
    error.message = error.message.replace(/^it /, `${path} `);
    throw error;
  });
  page.notes.push(...verdict.notices.map((text) => ["warning", text]));
  page.tried = { ...verdict, file, path, step: page.state.step };
}

const findings = {};

// What takes long to find out is fetched only for the screen that shows it. Until then, this gives the last `rows`.
export function finding(name) {
  const { step } = page.state;
  const own = (findings[name] ??= { rows: [] });
  if (own.asked !== step && !page.working && !page.isLost) {
    own.asked = step;
    const arrived = (found) => {
      Object.assign(own, found);
      page.draw();
    };
    fetch(`api/findings/${name}`).then((response) => response.json()).then(arrived, () => (own.asked = null));
  }
  return { rows: own.rows, isFresh: own.step === step };
}

// Also shows what another window does, and the progress of work that a reload has outlived.
export async function follow() {
  const before = page.state;
  const shown = () => JSON.stringify([page.state?.version, page.state?.busy, page.isLost]);
  const earlier = shown();
  if (!before?.read_only || page.isLost) {
    const response = await fetch(`api/state?known=${before?.version ?? ""}`).catch(() => null);
    const state = response?.ok && (await response.json().catch(() => null));
    page.isLost = !state;
    if (state && page.state === before) {
      page.state = { ...before, ...(waiting ? { busy: state.busy } : state) };
      // Another window may have moved or removed what is selected here.
      if (page.state.step !== before?.step) page.selected.clear();
    }
  }
  setTimeout(follow, POLL_MS);
  if (!page.state) return;
  if (!before || shown() !== earlier) page.draw();
  if (!waiting && isTriedStale()) inTurn(decideAgain);
}
