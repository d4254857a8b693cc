// An alert's link has no token, but this browser may have been given it before.
const known = localStorage.getItem("turnwatch-token");
if (known && !location.search) {
  location.replace(`?token=${encodeURIComponent(known)}${location.hash}`);
}
document.getElementById("wrong").hidden = !location.search;
