// The totals over all runs, and what a page without runs says.
function showHeader({ summary, policies, catching_up: reading, backlog, pruned_until: pruned }) {
  const { runs, wandered, wandered_turns: turns, wandered_share: share, unknown_cost: unknown } = summary;
  const percent = share > 0 && share < 0.005 ? "under 1" : Math.round(100 * share);
  fill($("forensics"), summary, () => runs ? [
    `Of ${count(runs, "run")}, `, h("b", "", `${number(wandered)} wandered`),
    wandered && `, using ${count(turns, "turn")} (${percent}% of all)`,
    summary.wandered_cost && ` and ${summary.wandered_cost_text}`,
    `. ${number(summary.active)} active, ${number(summary.stopped)} stopped. Cost: `,
    h("b", "", summary.cost_text), summary.cost && unknown && ` (unknown for ${count(unknown, "run")})`, ".",
  ] : []);
  const left = backlog >= 1e6 ? `, ${Math.round(backlog / 1e6)} MB to go` : "";
  $("reading").hidden = !reading;
  $("reading").textContent = `Still reading${left}: totals are not final`;
  $("pruned").hidden = !pruned;
  $("pruned").textContent = pruned ? `Pruned up to ${new Date(1000 * pruned).toLocaleString()}` : "";
  fill($("policies"), policies, () => policies.map(({ name, unarmed, budget }) => {
    const promise = budget ? `${+(100 * budget).toFixed(2)}% budget` : "no budget";
    const item = badge(unarmed ? "grey" : budget ? "green" : "amber", `${name}: ${unarmed ? "dry run" : "armed"}, ${promise}`);
    item.title = unarmed ?? "";
    return item;
  }));
  document.title = summary.urgent ? `(${summary.urgent}) turnwatch` : "turnwatch";
}

function showEmpty({ summary, watching, sidecars }) {
  $("joining").hidden = sidecars === undefined;
  $("alone").hidden = sidecars !== undefined;
  $("empty").hidden = summary.runs > 0;
  $("browse").hidden = !summary.runs;
  fill($("watching"), watching, () => watching.map((place) => h("li", "", h("code", "", place))));
}
