// One press does one thing, and to what the user saw when pressing.

let isPressed = false;
let afterwards = null;

// Drawing could move a button away between the press and the release.
export function whenReleased(draw) {
  if (isPressed) afterwards = draw;
  else draw();
}

function release() {
  const draw = afterwards;
  isPressed = false;
  afterwards = null;
  draw?.();
}

function onclick(event) {
  const control = event.target.closest("button, .button");
  const isRepeat = event.detail > 1 && !control?.hasAttribute("data-repeats");
  if (control && (isRepeat || control.ariaDisabled === "true")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

export function watchPresses() {
  addEventListener("click", onclick, true);
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);
  // A slider draws while it is held, and a list or a menu may never report its release.
  addEventListener("pointerdown", (event) => (isPressed = !event.button && !event.target.closest("input, select")), true);
  for (const kind of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(kind, () => setTimeout(release), true);
  addEventListener("blur", release);
}
