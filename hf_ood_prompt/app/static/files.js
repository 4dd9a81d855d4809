// Where photos come from. Each is { file, path }, with its path within a dropped or chosen folder.

import { openCamera } from "./camera.js";
import { h } from "./dom.js";
import { button } from "./parts.js";
import { complain, page } from "./session.js";

const OF_THE_SYSTEM = /(^|\/)(\.|__MACOSX\/|(Thumbs\.db|desktop\.ini)$)/i;

function handOver(files, onfiles) {
  const own = files.filter(({ path }) => !OF_THE_SYSTEM.test(path));
  if (own.length) onfiles(own);
  else complain("There are no photos in that.");
}

export function picker(text, onfiles, folder = false) {
  const onchange = ({ target }) => {
    const files = [...target.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    target.value = "";
    handOver(files, onfiles);
  };
  return [
    button(text, (event) => event.currentTarget.nextSibling.click()),
    h("input", { type: "file", multiple: true, webkitdirectory: folder, hidden: true, onchange }),
  ];
}

export function sources(title, onfiles, once) {
  return [picker(once ? "Choose a photo" : "Add photos", onfiles), button("Webcam", () => openCamera(title, onfiles, once))];
}

async function filesOf(entry) {
  if (entry.isFile) return [{ file: await new Promise((...to) => entry.file(...to)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((...to) => reader.readEntries(...to))).length; ) {
    for (const each of batch) found.push(...(await filesOf(each)));
  }
  return found;
}

// The properties of a card that takes files; and with `ontiles`, photos from other cards.
export function dropZone(onfiles, ontiles) {
  const ondragover = (event) => {
    if (page.dragged ? ontiles : onfiles) event.currentTarget.classList.add("over");
  };
  const ondragleave = (event) => event.currentTarget.classList.remove("over");
  const ondrop = async (event) => {
    ondragleave(event);
    // The browser takes the items away once this handler waits.
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const tiles = page.dragged;
    page.dragged = null;
    if (!items.length) return tiles && ontiles?.(tiles);
    if (!onfiles) return;
    const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    const files = await Promise.all(dropped.map(([entry, file]) => (entry ? filesOf(entry) : [{ file, path: file.name }])));
    handOver(files.flat(), onfiles);
  };
  return { ondragover, ondragleave, ondrop };
}
