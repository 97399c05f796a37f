// What each kind of page does with a desk. docs/_extensions/desks.py puts their data into #desk.

import { inAddress, makeDesk } from "./desk.js";
import * as saved from "./saved.js";
import { make, words } from "./showing.js";

/** @typedef {import("./desk.js").Piece} Piece */

/** Now, and whenever the address names something else. @param {() => void} show */
function following(show) {
  const named = () => `${inAddress().get("code")} ${inAddress().get("name")}`;
  let last = named();
  addEventListener("hashchange", () => last !== (last = named()) && show());
  show();
}

/** @param {string} label @param {string[]} options */
function chooser(label, options) {
  const select = make("select", { autocomplete: "off" }, ...options.map((text) => make("option", {}, text)));
  return { select, label: make("label", {}, `${label} `, select) };
}

/** @param {HTMLElement} root @param {(Piece & {title: string})[]} examples */
function checker(root, examples) {
  const desk = makeDesk(root), { select, label } = chooser("Start from", examples.map(({ title }) => title));
  root.prepend(make("p", { className: "buttons" }, label));
  select.onchange = () => (location.hash = `name=${examples[select.selectedIndex].name}`);
  following(() => {
    const name = inAddress().get("name") ?? saved.read("last example");
    select.selectedIndex = Math.max(0, examples.findIndex((example) => example.name === name));
    saved.write("last example", examples[select.selectedIndex].name);
    desk.open(examples[select.selectedIndex]);
  });
}

/** @param {HTMLElement} root @param {string[]} levels */
function practice(root, levels) {
  const desk = makeDesk(root), { select, label } = chooser("Level", levels), task = make("p", { className: "task" });
  const another = make("button", { type: "button", textContent: "Another one" });
  root.prepend(make("p", { className: "buttons" }, label, another), task);
  another.onclick = select.onchange = () => {
    location.hash = `name=practice-${select.selectedIndex + 1}-${Math.floor(1e6 * Math.random())}`;
  };
  following(async function show() {
    const name = inAddress().get("name") ?? saved.read("last problem") ?? "";
    root.classList.add("empty");
    another.textContent = name ? "Another one" : "Give me a problem";
    if (!/^practice-[1-5]-\d+$/.test(name) || desk.isBusy()) return;
    select.selectedIndex = Number(name[9]) - 1;
    const problem = JSON.parse(saved.read(`problem ${name}`) ?? "null") ?? await desk.python({ kind: "problem", name });
    if (problem.error) return;
    saved.write(`problem ${name}`, JSON.stringify(problem));
    if (name !== (inAddress().get("name") ?? name)) return show();  // another was asked for meanwhile
    saved.write("last problem", name);
    task.replaceChildren(make("b", {}, `${name}. `), ...words(problem.task));
    desk.open({ ...problem, name });
    root.classList.remove("empty");
  });
}

/** @param {HTMLElement} root */
function list(root) {
  const show = () => {
    for (const row of document.querySelectorAll("#every-exercise tbody tr")) {
      const name = row.querySelector("code")?.textContent ?? "", cell = row.lastElementChild;
      cell?.replaceChildren(saved.isSolved(name) ? "✓ solved" : saved.read(`answer ${name}`) === null ? "" : "begun");
    }
    const names = saved.answered(), own = names.filter((name) => name.startsWith("practice-"));
    root.replaceChildren(
      make("p", {}, names.length ? `In this browser, you have solved ${names.filter(saved.isSolved).length} of the ${names.length} that you began. ` : "Your answers will be kept in this browser.",
        ...own.flatMap((name) => [make("a", { href: `practice.html#name=${name}` }, name), saved.isSolved(name) ? " is solved. " : " is begun. "])),
      make("p", { className: "buttons" },
        make("button", { type: "button", textContent: "Download my answers", disabled: !names.length, onclick: saved.downloadAll })),
    );
  };
  saved.onChange(show);
  show();
}

/** @param {HTMLElement} root @param {Piece} piece */
function exercise(root, piece) {
  const desk = makeDesk(root);
  following(() => desk.open(piece));
}

addEventListener("DOMContentLoaded", () => {
  const root = /** @type {HTMLElement} */ (document.getElementById("desk"));
  const { kind, data } = JSON.parse(root.dataset.desk ?? "");
  ({ checker, practice, exercise, list })[/** @type {"checker"} */ (kind)](root, data);
});
