// A class keeps its number through a new name. So its card stays in place, and what waits its turn still finds it.

import { call, inTurn } from "./session.js";

const names = [];

export function numberOf(name) {
  if (!names.includes(name)) names.push(name);
  return names.indexOf(name);
}

export const nameOf = (number) => names[number];
export const move = (photos, number) => inTurn(() => call("assign", { photos, to: nameOf(number) }));

export function rename(number, typed) {
  const to = typed.trim().replace(/\s+/g, " ");
  return call("rename", { name: nameOf(number), to }).then(() => {
    if (names.includes(to)) names[names.indexOf(to)] = null;
    names[number] = to;
  });
}
