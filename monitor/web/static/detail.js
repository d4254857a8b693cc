const VERDICTS = { supported: "green", weak: "amber", unsupported: "violet", contradicted: "red" };
const RESULTS = { ok: "green", failed: "red", refused: "amber", running: "blue" };
const TIERS = { 1: "blue", 2: "amber", 3: "red" };
const EFFECTS = ["writes", "deletes", "hosts", "pushes", "packages"];

const $ = (id) => document.getElementById(id);
const badge = (tone, text) => h("span", `badge ${tone ?? "grey"}`, text);
const number = (value) => new Intl.NumberFormat("en", { notation: "compact" }).format(value);
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const nameOf = (run) => (run.folder ?? run.path).split("/").filter(Boolean).pop() ?? run.run;

function span(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

// What is unchanged stays in place, and so does a selection or a click that is under way.
const drawn = new Map();
function fill(id, from, build, empty) {
  const key = JSON.stringify(from);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const children = build(from).filter(Boolean);
  $(id).replaceChildren(...(children.length || !empty ? children : [h("p", "dim", empty)]));
}

function stateOf(run, now) {
  if (run.phase === "stopped") return ["red", "stopped"];
  if (run.deadline) return ["red", run.deadline > now ? `stops in ${span(run.deadline - now)}` : "due to stop"];
  if (run.ended === "finished") return ["green", "finished"];
  if (run.ended) return ["grey", `ended: ${run.ended}`];
  if (run.phase === "spared") return ["blue", "spared"];
  if (run.phase === "condemned") return ["red", "past Tier 3"];
  if (run.phase === "escalated") return ["amber", "escalated"];
  if (!run.active) return ["grey", "quiet"];
  return ["blue", run.waiting ? "waits for a person" : "working"];
}

function showDetail(run, now, enforce) {
  $("detail").hidden = false;
  const facts = [run.format, run.model, `policy ${run.policy}`, count(run.turns, "turn"),
    run.tokens && count(run.tokens, "token"), run.subagent && "subagent", run.exempt && "exempt"];
  fill("heading", [nameOf(run), run.run, facts, run.path], () => [
    h("h2", "", nameOf(run), " ", h("code", "dim", run.run)),
    h("p", "dim", facts.filter(Boolean).join(" · "), " · ", h("code", "", run.path)),
  ]);
  showVerdict(run, now, enforce);
  fill("charts", [run.run, run.signals, run.decisions.length, run.turns], () => charts(run));
  fill("timeline", run.timeline, (steps) => steps.toReversed().map(step), run.problem ?? "No turn yet.");
  fill("decisions", run.decisions, (all) => all.toReversed().map(decision), "None.");
  fill("claims", run.claims, (all) => all.toReversed().map(claim), "It has claimed nothing.");
  fill("scope", run.scope, scope, "Unknown.");
}

function showVerdict(run, now, enforce) {
  const [tone, state] = stateOf(run, now);
  const cause = run.decisions.findLast((entry) => entry.kind === "decision" && entry.tier > 1);
  const last = run.decisions.findLast((entry) => entry.kind === "stop" || entry === cause);
  const held = run.phase !== "stopped" && (last?.held ?? (last?.kind === "stop" && last.reason));
  $("verdict").className = tone;
  fill("standing", [state, cause, held], () => [
    h("strong", "", state[0].toUpperCase() + state.slice(1)),
    cause && h("p", "", `At turn ${cause.turn}, ${cause.reason}.`),
    cause && h("ul", "", (cause.evidence ?? []).map((line) => h("li", "", withCode(line)))),
    held && h("p", "dim", `Not stopped: ${held}.`),
  ]);
  $("orders").hidden = Boolean(run.ended) || run.phase === "stopped";
  $("spare").disabled = run.phase === "spared";
  $("stop").disabled = !enforce;
  $("stop").title = enforce ? "" : "The sidecar was started without --enforce";
}

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", "", part) : part));

function charts({ signals, turns, thresholds, decisions }) {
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
    chart({ title: "Score by turn", signals, turns, series: [{ field: "score", tone: "blue" }], limits, marks, least: 0.4 }),
    chart({ title: "Entropy by turn, in bits", signals, turns, series: entropies, limits: collapse, least: 2 }),
  ];
}

function step({ turn, said, tool, text, status, exit_code: code }) {
  if (said) return h("div", "step", h("span", "dim", turn), h("span", "dim", said));
  const outcome = Number.isInteger(code) ? `exit ${code}` : status;
  return h("div", "step", h("span", "dim", turn),
    h("span", "", h("b", "", tool), " ", h("code", "", text)), badge(RESULTS[status], outcome));
}

function decision(entry) {
  const [tone, label, text] = {
    decision: [TIERS[entry.tier], `Tier ${entry.tier}: ${entry.action}`, entry.reason],
    stop: [entry.result === "finished" ? "green" : "red", entry.result, entry.reason ?? (entry.by && `by ${entry.by}`)],
    order: ["blue", entry.order, `${entry.turns ? `${entry.turns} turns, ` : ""}by ${entry.by}`],
    outcome: ["grey", entry.solved ? "solved" : "unsolved", `reported by ${entry.by}`],
    tamper: ["red", "tampering", `entry ${entry.entry} was ${entry.was}, and is ${entry.now}`],
  }[entry.kind] ?? ["violet", entry.kind, entry.text];
  const when = [entry.turn && `turn ${entry.turn}`, new Date(entry.time).toLocaleTimeString("en-GB")];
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
