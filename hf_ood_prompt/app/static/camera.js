// The webcam. It stays open for as many photos as are wanted.

import { counted } from "./parts.js";

export async function openCamera(title, onfiles, once = false) {
  const dialog = document.getElementById("camera");
  const video = dialog.querySelector("video");
  const note = dialog.querySelector("p");
  let taken = 0;
  dialog.querySelector("h2").textContent = title;
  note.textContent = "";
  dialog.onclose = () => video.srcObject?.getTracks().forEach((track) => track.stop());
  document.getElementById("close-camera").onclick = () => dialog.close();
  document.getElementById("snap").onclick = () => {
    if (!video.videoWidth) return;
    const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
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
