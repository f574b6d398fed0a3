"use strict";
// The page can be read without this. It adds the filter, the keys and the buttons.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const filter = document.getElementById("filter");
const tests = all(".test");
let labels;

function applyFilter() {
  labels ??= tests.map((test) => {
    const group = test.closest("[data-group]")?.dataset.group ?? "";
    return `${all(".name, .remark", test.firstChild).map((part) => part.textContent).join(" ")} ${group}`.toLowerCase();
  });
  const words = filter.value.toLowerCase().split(/\s+/);
  tests.forEach((test, index) => test.toggleAttribute("hidden", !words.every((word) => labels[index].includes(word))));
  for (const holder of all("[data-tests]")) holder.hidden = !holder.querySelector(".test:not([hidden])");
  document.body.classList.toggle("filtered", filter.value !== "");
  document.getElementById("no-match").hidden = tests.some((test) => !test.hidden);
}

function clearFilter() {
  if (filter.value === "") return;
  filter.value = "";
  applyFilter();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  clearFilter();
  if (!target.matches(".test")) return;
  target.open = true;
  target.firstChild.focus({ preventScroll: true });
  target.scrollIntoView();
}

/** The steps of thousands of tests would take seconds to parse, so each waits until it is unfolded. */
function parseSteps({ target }) {
  const unparsed = target.querySelector(":scope > noscript");
  if (unparsed) unparsed.outerHTML = unparsed.textContent;
}

function moveAmongTests(by) {
  const shown = tests.filter((test) => !test.hidden);
  const at = shown.indexOf(document.activeElement.closest(".test"));
  shown[at < 0 ? 0 : at + by]?.firstChild.focus();
}

function moveAlongLane(bar, key) {
  const lane = bar.parentNode;
  const next = { ArrowLeft: bar.previousSibling, ArrowRight: bar.nextSibling, Home: lane.firstChild, End: lane.lastChild }[key];
  if (!next) return false;
  [bar.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
  return true;
}

/** Returns whether the key meant something. */
function obey({ key, target }) {
  if (target === filter) {
    if (key !== "Enter") return false;
    moveAmongTests(1);
  } else if (key === "/") {
    filter.focus();
  } else if (key === "j" || key === "k") {
    moveAmongTests(key === "j" ? 1 : -1);
  } else if (key === "Escape") {
    clearFilter();
  } else {
    return target.matches(".lane a") && moveAlongLane(target, key);
  }
  return true;
}

async function copy(button) {
  const command = button.previousSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served without TLS has no clipboard.
    getSelection().selectAllChildren(command);
  }
}

filter.addEventListener("input", applyFilter);
document.addEventListener("toggle", parseSteps, { capture: true });
document.addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey && !event.altKey && obey(event)) event.preventDefault();
});
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  // After the browser has followed the link, which moves the focus.
  if (link) setTimeout(reveal, 0, link.hash);
  if (target.matches(".repeat button")) copy(target);
});
for (const control of all("[data-scripted]")) control.hidden = false;
reveal(location.hash);
