// Conveniences only: every page works without this file.
"use strict";

const openMenus = () => document.querySelectorAll(".menu[open]");

document.addEventListener("click", (event) => {
  for (const menu of openMenus()) menu.open = menu.contains(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  for (const menu of openMenus()) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

if (matchMedia("(max-width: 900px)").matches) {
  for (const details of document.querySelectorAll("[data-fold-if-narrow]")) details.open = false;
}

// A link to a step unfolds it, and the keyboard goes on from there.
const reveal = () => {
  const step = /^#step-\d+$/.test(location.hash) && document.querySelector(location.hash);
  if (!step) return;
  for (let around = step; around; around = around.parentElement.closest("details")) around.open = true;
  step.querySelector(".fold")?.setAttribute("open", "");
  step.tabIndex = -1;
  step.focus({ preventScroll: true });
  step.scrollIntoView();
};
addEventListener("hashchange", reveal);
reveal();

// The step that was last gone to, or else the first in view.
const stepInView = () => {
  const shown = [...document.querySelectorAll(".step[id]")].filter((step) => {
    const { top, bottom } = step.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  return shown.find((step) => `#${step.id}` === location.hash) ?? shown[0];
};

// "Next error" and "Next match" go on from there.
for (const link of document.querySelectorAll("[data-steps]")) {
  link.addEventListener("click", () => {
    const positions = link.dataset.steps.split(" ").map(Number);
    const step = stepInView();
    const from = step ? Number(step.id.slice(5)) + (`#${step.id}` === location.hash ? 1 : 0) : 0;
    const next = positions.find((position) => position >= from) ?? positions[0];
    const address = new URL(location);
    if (!document.getElementById(`step-${next}`)) {
      address.searchParams.set("page", Math.floor(next / link.dataset.pageSize) + 1);
    }
    address.hash = `step-${next}`;
    link.href = address;
  });
}

document.querySelector("[data-expand]")?.addEventListener("click", (event) => {
  event.preventDefault();
  const link = event.currentTarget;
  const opens = link.dataset.expand === "true";
  const step = stepInView();
  const top = step?.getBoundingClientRect().top;
  for (const details of document.querySelectorAll(".transcript :is(.fold, .long)")) details.open = opens;
  if (step) scrollBy(0, step.getBoundingClientRect().top - Math.max(top, 0));
  link.dataset.expand = !opens;
  link.textContent = opens ? "Collapse all" : "Expand all";
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const controls = [...document.querySelectorAll(":is(.toolbar, .finder) [aria-keyshortcuts]")];
  const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

// A form leaves its empty fields out of the address.
for (const form of document.querySelectorAll(".finder, .menu form")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of Object.entries(Object.fromEntries([...formData].filter(([, v]) => v)))) formData.set(name, value);
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}
