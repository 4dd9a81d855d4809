// Building blocks of the page. Users' text only ever becomes text nodes.

export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const hint = (...text) => h("p", { className: "hint" }, text);
export const row = (...children) => h("div", { className: "row" }, children);
export const button = (text, onclick, more) => h("button", { onclick, type: "button", ...more }, text);
export const counted = (count) => `${count} photo${count === 1 ? "" : "s"}`;

export function form(onsubmit, ...children) {
  return h("form", { className: "row", onsubmit: (event) => (event.preventDefault(), onsubmit()) }, children);
}

// Each file comes as { file, path }, with its path within a dropped or chosen folder.
export function picker(text, onfiles, folder = false) {
  const input = h("input", { type: "file", multiple: true, webkitdirectory: folder, hidden: true });
  input.onchange = () => {
    onfiles([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
    input.value = "";
  };
  return [button(text, () => input.click()), input];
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

export function droppable(element, onfiles) {
  element.ondragover = (event) => (event.preventDefault(), element.classList.add("over"));
  element.ondragleave = () => element.classList.remove("over");
  element.ondrop = async (event) => {
    event.preventDefault();
    element.classList.remove("over");
    // The browser takes the items away once this handler waits.
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    const files = await Promise.all(dropped.map(([entry, file]) => (entry ? filesOf(entry) : [{ file, path: file.name }])));
    if (files.length) onfiles(files.flat());
  };
  return element;
}

// It stays open for as many photos as are wanted.
export async function openCamera(title, onfiles, once = false) {
  const dialog = document.getElementById("camera");
  const [video, note] = ["video", "p"].map((tag) => dialog.querySelector(tag));
  let taken = 0;
  dialog.querySelector("h2").textContent = title;
  note.textContent = "";
  dialog.onclose = () => video.srcObject?.getTracks().forEach((track) => track.stop());
  document.getElementById("close-camera").onclick = () => dialog.close();
  document.getElementById("snap").onclick = () => {
    if (!video.videoWidth) return;
    const canvas = h("canvas", { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    canvas.toBlob((file) => onfiles([{ file, path: "webcam.jpg" }]), "image/jpeg", 0.92);
    note.textContent = `${counted(++taken)} taken.`;
    if (once) dialog.close();
  };
  dialog.showModal();
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
    if (!dialog.open) dialog.onclose();
  } catch {
    note.textContent = "The camera cannot be opened. Allow it in the browser. It works only on this computer, or over https.";
  }
}
