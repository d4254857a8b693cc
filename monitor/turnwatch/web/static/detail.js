// The open run: its heading, charts, timeline, decisions, claims and scope.
const VERDICTS = { supported: "green", weak: "amber", unsupported: "violet", contradicted: "red" };
const RESULTS = { ok: "green", failed: "red", refused: "amber", running: "blue" };
const TIERS = { 1: "blue", 2: "amber", 3: "red" };
const EFFECTS = ["writes", "deletes", "hosts", "pushes", "packages"];

function showDetail(run) {
  const unpriced = run.unpriced.length && `no price for ${run.unpriced.map((model) => model || "its model").join(", ")}`;
  const facts = [run.task_id && `task ${run.task_id}`, run.pod && `pod ${run.pod}`,
    run.task && run.project, run.format, run.model, `policy ${run.policy}`, count(run.turns, "turn"),
    run.tokens && count(run.tokens, "token"), costOf(run), unpriced, run.subagent && "subagent", run.exempt && "exempt"];
  fill($("heading"), [run.task, run.project, run.run, facts, run.path, run.missing, run.pruned], () => [
    h("h2", "", run.task || run.project),
    h("p", "dim", facts.filter(Boolean).join(" · ")),
    h("p", "dim", h("code", "", run.run), " · ", h("code", "", run.path)),
    run.missing && h("p", "", badge("amber", "incomplete"), " ", run.missing),
    run.pruned && h("p", "", badge("amber", "incomplete"), " Earlier claims and decisions of this run were pruned."),
  ]);
  showVerdict(run);
  const width = $("charts").clientWidth;
  fill($("charts"), [run.run, run.signals, run.decisions.length, run.turns, width], () => charts(run, width));
  showTimeline(run);
  const gone = run.pruned && "Unknown: pruned.";
  fill($("decisions"), [run.decisions, gone], ([all]) => all.toReversed().map(decision), gone || "None.");
  fill($("claims"), [run.claims, gone], ([all]) => all.toReversed().map(claim), gone || "It has claimed nothing.");
  fill($("scope"), run.scope, scope, "Unknown.");
}

// Steps are kept by their number, so that an expanded one stays open as the run goes on.
function showTimeline({ run, timeline, earlier_steps: earlier, problem }) {
  const steps = timeline.toReversed();
  const rows = arrange($("timeline"), steps, (each) => `${run} ${each.step}`, step);
  rows.forEach((row, at) => fill(row.lastChild, [steps[at].status, steps[at].exit_code], result));
  const note = earlier ? `The transcript has ${count(earlier, "earlier step")}.` : steps.length ? "" : "No turn yet.";
  $("untold").textContent = problem ?? note;
}

function charts({ signals, turns, thresholds, decisions }, room) {
  const width = Math.min(480, room - 30); // so that a phone does not shrink the labels
  const limits = [2, 3]
    .map((tier) => ({ name: `Tier ${tier}`, value: thresholds[`tier${tier}`], tone: TIERS[tier] }))
    .filter((limit) => limit.value !== null);
  const marks = decisions
    .filter((entry) => entry.kind === "decision" && entry.score)
    .map(({ turn, score, tier }) => ({ turn, value: score, tone: TIERS[tier], name: `Tier ${tier}` }));
  const entropies = [
    { field: "tool_entropy", tone: "blue", name: "tools" },
    { field: "action_entropy", tone: "violet", name: "actions" },
  ];
  const collapse = [{ name: "collapse", value: 0.5, tone: "grey" }];
  return [
    chart({ title: "Score by turn", width, signals, turns, series: [{ field: "score", tone: "blue" }], limits, marks, least: 0.4 }),
    chart({ title: "Entropy by turn, in bits", width, signals, turns, series: entropies, limits: collapse, least: 2 }),
  ];
}

const SHORT_STEP = 60; // characters that need no expanding

function step({ turn, said, tool, text, whole }) {
  const shown = said ? [h("span", "dim", said)] : [h("b", "", tool), " ", h("code", "", text)];
  const body = whole || (said ?? text).length > SHORT_STEP
    ? h("details", "", h("summary", "cut", shown), h("pre", "", whole || (said ?? text)))
    : h("span", "", shown);
  return h("div", "step", h("span", "dim", `${turn ?? ""}`), body, h("span"));
}

const result = ([status, code]) => [status && badge(RESULTS[status], Number.isInteger(code) ? `exit ${code}` : status)];

function decision(entry) {
  const [tone, label, text] = {
    decision: [TIERS[entry.tier], `Tier ${entry.tier}: ${entry.action}`, entry.text],
    breach: ["violet", `breach: ${entry.rule}`, [h("p", "", entry.what), entry.command && h("code", "", `$ ${entry.command}`)]],
    alarm: ["red", `alarm: ${entry.about}`, entry.reason],
    stop: [entry.result === "finished" ? "green" : "red", entry.result, entry.reason ?? (entry.by && `by ${entry.by}`)],
    order: ["blue", entry.order, `${entry.turns ? `${entry.turns} turns, ` : ""}by ${entry.by}`],
    outcome: ["grey", entry.solved ? "solved" : "unsolved", `reported by ${entry.by}`],
    tamper: ["red", "tampering", `entry ${entry.entry} was ${entry.was}, and is ${entry.now}`],
  }[entry.kind] ?? ["violet", entry.kind, entry.text ?? entry.reason ?? entry.result];
  const when = [entry.turn && `turn ${entry.turn}`, entry.line && `line ${entry.line}`,
    new Date(entry.time).toLocaleTimeString("en-GB")];
  return h("div", "item",
    h("div", "spread", badge(tone, label), h("span", "dim", when.filter(Boolean).join(" · "))), text);
}

function claim({ verdict, text, line, reason, evidence }) {
  return h("div", "item",
    h("div", "spread", badge(VERDICTS[verdict], verdict), h("span", "dim", `line ${line}`)),
    h("p", "", `“${text}”`), h("p", "dim", reason), evidence && h("code", "", `$ ${evidence.command}`));
}

function scope(found) {
  if (!found) return [];
  const list = (tone, label, names) => names.length > 0 &&
    h("div", "item", badge(tone, label), names.slice(0, 100).map((name) => h("p", "", h("code", "", name))),
      names.length > 100 && h("p", "dim", `and ${names.length - 100} more`));
  const opaque = [...new Set(found.opaque.map((call) => call.command))];
  return [
    ...EFFECTS.map((kind) => list("blue", kind, found[kind].map((touch) => touch.name))),
    list("amber", `opaque: ${found.opaque.length} of ${count(found.calls, "call")}`, opaque),
    !opaque.length && h("p", "dim", `Nothing is opaque in ${count(found.calls, "call")}.`),
  ];
}
