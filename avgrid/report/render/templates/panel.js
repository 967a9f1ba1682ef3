// Models' and users' text enters the page through append() alone, so it is never parsed as HTML.
(() => {
  const examples = JSON.parse(document.getElementById("examples").textContent);
  const dialog = document.getElementById("answers");

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  }

  function aligned(part) {
    if (typeof part === "string") return [part, " "];
    const [said, heard] = part;
    return [said && make("del", "", said), heard && make("ins", "", heard), " "];
  }

  function cell(position) {
    const found = examples.cells[position];
    const errors = "errors" in found && `errors: ${found.errors} in ${found.words} words`;
    const score = "score" in found && `score: ${found.score}`;
    const facts = [found.face_id, found.clip_id, found.sample_id, found.status !== "ok" && found.status, errors, score];
    const texts = { Reference: found.reference, Answer: found.answer, Failure: found.error };
    return make(
      "div",
      "cell",
      make("p", "note", facts.filter(Boolean).join(" · ")),
      found.aligned ? make("p", "aligned", ...found.aligned.flatMap(aligned)) : "",
      ...Object.entries(texts)
        .filter(([, text]) => text !== undefined)
        .map(([name, text]) => make("p", found.aligned ? "note" : "", `${name}: ${text}`)),
    );
  }

  const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

  function side([place, compare, group, metric, status, count, worst, others]) {
    const wanted = [...examples.names.map((name, n) => [name, place[n]]), [compare, group], ["status", status]];
    const given = wanted.filter(([name, value]) => name && value);
    const options = given.map(([name, value]) => ` --where ${quoted(`${name}=${value}`)}`);
    const listed = worst.length === count ? "All of them, the worst first" : "The worst";
    return make(
      "div",
      "side",
      make("h3", "", [group || "Everyone", status].filter(Boolean).join(", ")),
      make("p", "note", `${[...new Set(place)].filter(Boolean).join(" · ")} · ${count.toLocaleString("en")} cells count towards ${metric}`),
      make("code", "", examples.command + options.join("")),
      worst.length ? make("h4", "", listed) : "",
      ...worst.map(cell),
      others.length ? make("h4", "", "A random few") : "",
      ...others.map(cell),
    );
  }

  document.addEventListener("click", ({ target }) => {
    if (target === dialog) dialog.close();
    const anchors = target.closest("[data-show]")?.dataset.show.split(" ") ?? [];
    const numbers = anchors.map((anchor) => examples.numbers[anchor]).filter(Boolean);
    if (!numbers.length) return;
    dialog.querySelector(".sides").replaceChildren(...numbers.map(side));
    dialog.showModal();
    dialog.scrollTop = 0;
  });
})();
