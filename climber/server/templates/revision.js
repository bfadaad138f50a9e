// Keeps a revision's progress up to date, without the reloads that would take the focus away.
"use strict";

async function follow() {
  const shown = document.querySelector("#revision");
  try {
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const latest = page.querySelector("#revision");
    if (latest?.dataset.state !== "running") return location.reload();
    shown.replaceWith(latest);
  } catch {
    shown.querySelector("h2").textContent = "The server does not answer. Start climber serve again.";
  }
  setTimeout(follow, 1000);
}

setTimeout(follow, 1000);
