const REFRESH_MS = 1000;
const token = new URLSearchParams(location.search).get("token");
localStorage.setItem("turnwatch-token", token);

// A run is chosen once and then stays, so that the buttons never change their target.
const chosen = () => location.hash.slice(1);

async function ask(path, body) {
  const reply = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(30000),
  });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

function showHeader({ summary, policies, runs }) {
  const cost = [count(summary.wandered_turns, "turn"), summary.tokens && count(summary.wandered_tokens, "token")];
  const share = summary.tokens ? summary.wandered_tokens / summary.tokens : summary.wandered_turns / summary.turns;
  fill("forensics", summary, () => [
    `Of ${count(summary.runs, "run")}, `, h("b", "", `${summary.wandered} wandered`),
    summary.wandered && `, at a cost of ${cost.filter(Boolean).join(" and ")} (${Math.round(100 * share)}% of all)`,
    `. ${summary.active} active, ${summary.stopped} stopped.`,
  ]);
  fill("policies", policies, () => policies.map(({ name, unarmed, budget }) => {
    const promise = budget ? `${+(100 * budget).toFixed(2)}% budget` : "no budget";
    const item = badge(unarmed ? "grey" : budget ? "green" : "amber", `${name}: ${unarmed ? "dry run" : "armed"}, ${promise}`);
    item.title = unarmed ?? "";
    return item;
  }));
  const urgent = runs.filter((run) => run.active && ["escalated", "condemned"].includes(run.phase));
  document.title = urgent.length ? `(${urgent.length}) turnwatch` : "turnwatch";
}

const links = new Map();
function showRuns({ runs, now }) {
  for (const id of links.keys()) if (!runs.some((run) => run.run === id)) links.delete(id);
  for (const run of runs) {
    if (!links.has(run.run)) links.set(run.run, Object.assign(h("a"), { href: `#${run.run}` }));
    const link = links.get(run.run), [tone, state] = stateOf(run, now), bar = h("div", tone);
    const score = run.active ? run.score : run.peak;
    const facts = `${count(run.turns, "turn")} · ${span(now - run.updated)} ago`;
    bar.style.width = `${100 * (score ?? 0)}%`;
    link.ariaCurrent = run.run === chosen() ? "true" : null;
    if (link.matches(":active")) continue;
    link.replaceChildren(
      h("div", "spread", h("b", "", nameOf(run), run.subagent && " (subagent)"), badge(tone, state)),
      h("div", "spread dim", h("span", "", facts), h("span", "", score === null ? "no score yet" : `score ${score.toFixed(2)}`)),
      h("div", "meter", bar));
  }
  fill("runs", runs.map((run) => run.run), (ids) => ids.map((id) => links.get(id)), "No run has been seen yet.");
}

function showTrouble(lines) {
  $("trouble").textContent = lines.filter(Boolean).join(" ");
  $("trouble").hidden = !$("trouble").textContent;
}

async function refresh() {
  try {
    const overview = await ask("overview");
    if (!chosen() && overview.runs.length) history.replaceState(null, "", `#${overview.runs[0].run}`);
    showHeader(overview);
    showRuns(overview);
    const wanted = chosen();
    const run = wanted && (await ask(`runs/${encodeURIComponent(wanted)}`));
    if (run && wanted === chosen()) showDetail(run, overview.now, overview.enforce);
    showTrouble([
      overview.blind && `${count(overview.blind, "transcript")} cannot be read.`,
      overview.undelivered && `${count(overview.undelivered, "alert")} not delivered yet.`,
    ]);
  } catch (error) {
    showTrouble([`What is shown here may be out of date: ${error.message}`]);
  }
}

async function order(name, done, extra = {}) {
  $("answer").textContent = "Asking…";
  const asked = ask(`runs/${encodeURIComponent(chosen())}/${name}`, { by: "the page", ...extra });
  $("answer").textContent = await asked.then(() => done, (error) => error.message);
  await refresh();
}

$("spare").onclick = () => order("spare", "Spared: the policy leaves it alone.");
$("extend").onclick = () => order("extend", `Extended by ${$("turns").value} turns.`, { turns: Number($("turns").value) });
$("stop").onclick = () => confirm("Stop this run's agent now?") && order("stop", "The stop is ordered.");
addEventListener("hashchange", () => {
  $("detail").hidden = true;
  $("answer").textContent = "";
  refresh();
});

for (;;) {
  await refresh();
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
}
