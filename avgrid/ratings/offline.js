// What the offline pages share: who is at work, keeping that work in the browser, and saving it as a file.
const byId = id => document.getElementById(id), query = new URLSearchParams(location.search);

// Equal for two spellings of one id. `person_key` in offline.py does the same.
const personKey = id => id.normalize("NFKC").replace(/\p{Cf}/gu, "").replace(/[‘’ʼ]/g, "'")
  .toUpperCase().toLowerCase().replace(/\s+/g, " ").trim();

// Where the browser refuses to keep a value, it stays in memory and `onRefusal` is called.
function storage(kind, onRefusal) {
  const unkept = new Map();
  return {
    keys() {
      try { return [...new Set([...Object.keys(window[kind]), ...unkept.keys()])]; } catch { return [...unkept.keys()]; }
    },
    get(key) {
      if (unkept.has(key)) return unkept.get(key);
      try { return JSON.parse(window[kind].getItem(key)); } catch { return null; }
    },
    set(key, value) {
      try {
        window[kind].setItem(key, JSON.stringify(value));
        unkept.delete(key);
      } catch {
        unkept.set(key, value);
        onRefusal?.();
      }
    },
  };
}

// All tabs share `kept`. Each answer has a key of its own there, so that no tab overwrites another's work.
const kept = storage("localStorage", () => {
  byId("unkept").hidden = false;
  onbeforeunload = event => event.preventDefault();
});
const thisTab = storage("sessionStorage");

// Calls `begin` with the id that is entered, or at once after a reload.
function askWho(page, given, begin) {
  const key = `${page} ${location.search} person`, input = byId("person");
  const start = id => {
    thisTab.set(key, id);
    byId("start").hidden = true;
    document.querySelector("footer").hidden = false;
    begin(id);
  };
  input.value = given;
  input.oninput = () => input.setCustomValidity("");
  byId("start").onsubmit = event => {
    event.preventDefault();
    if (/[\p{L}\p{N}]/u.test(input.value)) return start(input.value.replace(/\s+/g, " ").trim());
    input.setCustomValidity("An id needs a letter or a digit.");
    input.reportValidity();
  };
  byId("leave").onclick = () => {
    thisTab.set(key, null);
    location.reload();
  };
  if (thisTab.get(key)) start(thisTab.get(key));
}

// The time of an answer that replaces `earlier`. It is later than that one's, even if the clock was set back.
const timeAfter = earlier => new Date(Math.max(Date.now(), (Date.parse(earlier?.at) || 0) + 1)).toISOString();

function saveTable(name, header, rows) {
  // The space keeps a spreadsheet from running a text as a formula.
  const quoted = text => `"${String(text ?? "").trim().replace(/^[=+\-@]/, " $&").replaceAll('"', '""')}"`;
  const lines = [header.join(","), ...rows.map(row => row.map(quoted).join(",")), ""];
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n")], { type: "text/csv" }));
  // After a browser has lost its memory, a second file holds other answers and must not replace the first.
  const time = new Date().toISOString().replace(/[-:]|\..*/g, "");
  const download = `${name.replace(/[^\p{L}\p{M}\p{N}_@-]+/gu, "_")}-${time}.csv`;
  Object.assign(document.createElement("a"), { href, download }).click();
}
