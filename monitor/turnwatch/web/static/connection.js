// Asking the sidecar, and saying what happened when it does not answer.
const TOKEN_KEY = "turnwatch-token";
let token = new URLSearchParams(location.search).get("token") ?? "";
let tokenWasTyped = false;
localStorage.setItem(TOKEN_KEY, token);

class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if nothing answered
  }
}

async function ask(path, body) {
  if (/[^ -~]/.test(token)) throw new Failure(401, "The token is not accepted.");
  const reply = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? 40000 : 10000),
  }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (!answer) throw new Failure(0, "The sidecar does not answer: it has stopped, or is starting again.");
  if (reply.status === 401) throw new Failure(401, "The sidecar has restarted, and has a new token.");
  if (!reply.ok) throw new Failure(reply.status, `${capital(answer.error ?? "the sidecar refused")}.`);
  return answer;
}

function useToken(given) {
  token = given;
  history.replaceState(null, "", `?token=${encodeURIComponent(token)}${location.hash}`);
}

let heardAt = null;
function showConnected(problems) {
  heardAt = new Date();
  if (tokenWasTyped) localStorage.setItem(TOKEN_KEY, token);
  tokenWasTyped = false;
  $("unlock").hidden = true;
  showTrouble(problems);
}

function showDisconnected(failure) {
  const locked = failure.status === 401;
  $("unlock").hidden = !locked;
  showTrouble([
    locked && tokenWasTyped ? "That is not the sidecar's token." : failure.message,
    heardAt && `What is shown is out of date: it is from ${heardAt.toLocaleTimeString("en-GB")}.`,
    locked ? "Paste the token, or the link that `turnwatch link` prints." : "This page keeps trying.",
  ]);
}

function showTrouble(lines) {
  const text = lines.filter(Boolean).join(" ");
  fill($("trouble"), text, () => [text]);
  $("trouble").hidden = !text;
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  const typed = $("token").value.trim();
  useToken(new URLSearchParams(typed.split("#")[0].split("?")[1]).get("token") ?? typed);
  tokenWasTyped = true;
  $("token").value = "";
  refresh();
};

// The new link was opened in another tab.
addEventListener("storage", ({ key, newValue }) => key === TOKEN_KEY && newValue && useToken(newValue));
