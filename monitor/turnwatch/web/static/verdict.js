// How the open run stands, and the buttons. They act on the run that is drawn, and on no other.
const MAX_TURNS = 1000000;
const answers = new Map(); // by run, since a reply can come after another run was opened
let drawnRun = null;

function showVerdict(run) {
  const { label, tone, reason, evidence, orders, refused } = run.state;
  const focused = $("verdict").contains(document.activeElement) && document.activeElement;
  drawnRun = run;
  $("verdict").className = tone;
  fill($("standing"), [run.state, run.standing, run.solved], () => [
    h("div", "marks", h("strong", "", capital(label)), marksOf(run)),
    reason && h("p", "", withCode(reason)),
    evidence.length && h("ul", "", evidence.map((line) => h("li", "", withCode(line)))),
    refused.stop && h("p", "dim", `It cannot be stopped from here: ${refused.stop}.`),
  ]);
  $("orders").hidden = !orders.length;
  $("spare").hidden = !orders.includes("spare");
  $("extension").hidden = !orders.includes("extend");
  $("stop").hidden = !orders.includes("stop");
  $("outcome").hidden = run.active || Boolean(run.stale);
  $("solved").ariaPressed = run.solved === true;
  $("unsolved").ariaPressed = run.solved === false;
  if (focused && focused.closest("[hidden]")) $("verdict").focus({ preventScroll: true });
  showAnswer();
}

function showAnswer() {
  const text = answers.get(drawnRun.run) ?? "";
  fill($("answer"), text, () => [text]);
}

function answer(run, text) {
  answers.set(run, text);
  showAnswer();
}

async function order(name, done, extra = {}) {
  const { run } = drawnRun;
  answer(run, "Asking…");
  const asked = ask(`runs/${encodeURIComponent(run)}/${name}`, { by: "the page", ...extra });
  answer(run, await asked.then(() => done, (failure) => failure.message));
  await refresh();
}

$("spare").onclick = () => order("spare", "Spared.");
$("extension").onsubmit = (event) => {
  event.preventDefault();
  const turns = Number($("turns").value);
  if (Number.isInteger(turns) && turns >= 1 && turns <= MAX_TURNS) order("extend", `Extended by ${count(turns, "turn")}.`, { turns });
  else answer(drawnRun.run, "Give a whole number of turns, from 1 to a million.");
};
$("stop").onclick = () =>
  confirm(`Stop the agent of “${drawnRun.task || drawnRun.project}” now?`) && order("stop", "The stop is ordered.");
$("solved").onclick = () => order("outcome", "Recorded as solved.", { solved: true });
$("unsolved").onclick = () => order("outcome", "Recorded as unsolved.", { solved: false });
