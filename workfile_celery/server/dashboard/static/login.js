// A link may carry a key after `#key=`, which browsers do not send to servers.

const key = new URLSearchParams(location.hash.slice(1)).get("key");
if (key) {
  document.getElementById("key").value = key;
  history.replaceState(null, "", location.pathname + location.search);
}
