// Asking for the list and the open run every second, and drawing them.
const REFRESH_MS = 1000;

// A run is chosen once and then stays, so that the buttons never change their target.
const chosen = () => location.hash.slice(1);

let asked = 0; // only the latest question's answer is drawn
let lastOverview = null;

async function refresh() {
  const mine = ++asked;
  try {
    const overview = await ask(`overview?${wantedRuns()}`);
    if (mine !== asked) return;
    if (offset && !overview.runs.length) return turnTo(offset - PAGE_SIZE);
    if (!chosen() && overview.runs.length) history.replaceState(null, "", `#${overview.runs[0].run}`);
    showOverview((lastOverview = overview));
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    if (mine === asked) showOutOfDate(failure);
    return;
  }
  const wanted = chosen();
  const run = wanted && (await ask(`runs/${encodeURIComponent(wanted)}`).catch((failure) => failure));
  if (!run || mine !== asked || wanted !== chosen()) return;
  if (run.status === 0 || run.status === 401) return showOutOfDate(run);
  const failed = run instanceof Failure;
  $("missing").hidden = !failed;
  $("detail").hidden = failed;
  if (failed) $("missing").textContent = `${run.message} Choose a run from the list.`;
  else showDetail(run);
}

function showOverview(overview) {
  showHeader(overview);
  showEmpty(overview);
  showRuns(overview);
  showConnected([
    overview.failure && `Nothing is recorded or stopped, because ${overview.failure}.`,
    overview.tampered && tampering(overview),
    overview.blind && `${count(overview.blind, "transcript")} cannot be read.`,
    overview.undelivered && `${count(overview.undelivered, "alert")} not delivered yet.`,
  ]);
}

function tampering({ tampered, ledger_faults: [{ identity, fault }] }) {
  const where = identity.pod ?? identity.host ?? "a sidecar";
  return `Tampering in ${count(tampered, "ledger")}, most recently that of ${where}: ${fault}.`;
}

// Without the sidecar, nobody knows whether a countdown still runs, and no button can work.
function outOfDate(run) {
  const unknown = run.active && { label: "state unknown", tone: "grey", reason: "", evidence: [] };
  return { ...run, stale: true, state: { ...run.state, ...unknown, orders: [], refused: {} } };
}

function showOutOfDate(failure) {
  showDisconnected(failure);
  if (lastOverview) showRuns({ ...lastOverview, runs: lastOverview.runs.map(outOfDate) });
  if (drawnRun) showVerdict(outOfDate(drawnRun));
}

async function openChosen() {
  $("detail").hidden = true;
  await refresh().catch(reportError);
  // On a phone the run is below the list.
  if (matchMedia("(max-width: 760px)").matches) $("detail").scrollIntoView();
}

addEventListener("hashchange", openChosen);
if (chosen()) await openChosen();
for (;;) {
  await refresh().catch(reportError);
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
}
