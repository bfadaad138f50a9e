// One key a label, in the queue. Each key presses the control that names it in aria-keyshortcuts.
"use strict";

document.addEventListener("keydown", (event) => {
  const form = document.querySelector("#label:has([aria-keyshortcuts])");
  if (!form || event.repeat || event.altKey || event.isComposing) return;
  const isChord = event.ctrlKey || event.metaKey;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "Enter" && isChord && event.target.form === form) form.querySelector("[value=fail]").click();
    return;
  }
  const controls = [...document.querySelectorAll("#labelling [aria-keyshortcuts]")];
  const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key.toLowerCase());
  if (!control || isChord) return;
  event.preventDefault();
  if (control.matches("textarea")) control.focus();
  else control.click();
});
