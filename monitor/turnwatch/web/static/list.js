// The list of runs: search, filters, pages, and moving through it by keyboard.
const PAGE_SIZE = 50;
const MARKS = {
  contradicted: ["red", "contradicted claim"],
  breached: ["violet", "breach"],
  wandered: ["amber", "wandered"],
  stopped: ["red", "stopped"],
};
const STANDINGS = {
  passed: ["green", "tests passed"],
  failing: ["red", "tests failing"],
  stale: ["amber", "tests stale"],
  not_run: ["grey", "tests not run"],
};
let offset = 0;

const wantedRuns = () => new URLSearchParams({
  search: $("search").value, only: $("filters").elements.only.value, offset, limit: PAGE_SIZE,
});

function marksOf({ state, standing, solved }) {
  const marks = state.marks.filter((mark) => mark !== state.label).map((mark) => badge(...MARKS[mark]));
  if (standing in STANDINGS) marks.push(badge(...STANDINGS[standing]));
  return solved === null ? marks : [...marks, badge("grey", solved ? "solved" : "unsolved")];
}

const costOf = (run) => (run.cost_text === "unknown" ? "cost unknown" : run.cost_text);

function runRow(run) {
  const score = run.active ? run.score : run.peak, bar = h("div", run.state.tone), marks = marksOf(run);
  bar.style.width = `${100 * (score ?? 0)}%`;
  const name = Object.assign(h("b", "", run.task || run.project), { title: run.task || run.project });
  const where = [run.task_id, run.pod, run.task ? run.project : run.run.slice(0, 8), run.subagent && "subagent"].filter(Boolean);
  return [
    name, // at full width, since prompts from one template differ only after many words
    h("div", "spread dim", h("span", "cut", where.join(" · ")), badge(run.state.tone, run.state.label)),
    h("div", "spread dim", h("span", "", `${count(run.turns, "turn")} · ${costOf(run)} · ${run.seen}`),
      h("span", "", score === null ? "no score" : `${run.active ? "score" : "peak"} ${score.toFixed(2)}`)),
    marks.length && h("div", "marks", marks),
    h("div", "meter", bar),
  ];
}

function showRuns({ runs, total, searched, summary }) {
  for (const counter of $("filters").querySelectorAll("[data-count]")) {
    counter.textContent = number(summary[counter.dataset.count]);
  }
  $("range").textContent = total
    ? `${number(offset + 1)}–${number(offset + runs.length)} of ${number(total)}` : "No run matches.";
  $("searched").hidden = !searched;
  if (searched) $("searched").textContent = `The newest ${count(searched, "run")} were searched. Older ones are found by their id, task id or pod.`;
  $("previous").hidden = $("next").hidden = total <= PAGE_SIZE;
  // A button that is truly disabled would lose the focus.
  $("previous").ariaDisabled = offset === 0;
  $("next").ariaDisabled = offset + PAGE_SIZE >= total;
  if ($("runs").matches(":active")) return; // nothing moves under a click

  const focusedAt = [...$("runs").children].indexOf(document.activeElement);
  const links = arrange($("runs"), runs, (run) => run.run, (run) => Object.assign(h("a"), { href: `#${run.run}` }));
  links.forEach((link, at) => {
    fill(link, runs[at], runRow);
    link.ariaCurrent = runs[at].run === chosen() ? "true" : null;
  });
  if (focusedAt >= 0 && !links.includes(document.activeElement)) {
    (links[focusedAt] ?? links.at(-1) ?? $("search")).focus({ preventScroll: true });
  }
  // The list is one tab stop, and the arrows move within it.
  const stop = links.find((link) => link === document.activeElement) ?? links.find((link) => link.ariaCurrent) ?? links[0];
  for (const link of links) link.tabIndex = link === stop ? 0 : -1;
}

function turnTo(first) {
  offset = Math.max(0, first);
  $("runs").scrollTop = 0;
  refresh();
}

$("filters").oninput = () => turnTo(0);
$("filters").onsubmit = (event) => event.preventDefault();
for (const [id, by] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
  $(id).onclick = () => $(id).ariaDisabled !== "true" && turnTo(offset + by);
}
$("search").onkeydown = (event) => {
  if (event.isComposing || !["ArrowDown", "Enter"].includes(event.key)) return;
  event.preventDefault();
  $("runs").firstChild?.focus();
};
$("runs").onkeydown = (event) => {
  const from = event.target, { firstChild, lastChild } = $("runs");
  const to = { ArrowDown: from.nextSibling, ArrowUp: from.previousSibling, Home: firstChild, End: lastChild }[event.key];
  if (!to) return;
  event.preventDefault();
  [from.tabIndex, to.tabIndex] = [-1, 0];
  to.focus();
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input:not([type=radio])")) return;
  event.preventDefault();
  $("search").focus();
});
