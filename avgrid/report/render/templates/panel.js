// Models' and users' text enters the page through append() alone, so it is never parsed as HTML.
(() => {
  const examples = JSON.parse(document.getElementById("examples").textContent);
  const dialog = document.getElementById("answers");
  const FOLDED_LETTERS = 400;
  const FOLDED_LINES = 5;
  const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children.filter(Boolean));
    return element;
  }

  const button = (text, onclick) => Object.assign(make("button", "", text), { type: "button", onclick });

  // The file names no absolute path. But while it lies where it was written, its own address gives one.
  function folder() {
    const { shown, own, unnamed } = examples.folder;
    let path = "";
    try {
      if (location.protocol === "file:" && !location.host) path = decodeURIComponent(location.pathname);
    } catch {} // a name that is not UTF-8
    if (path.endsWith(`/${own}/report.html`) && !/\p{C}/u.test(path)) {
      const found = path.slice(0, -"/report.html".length).replace(/^\/(?=[A-Za-z]:\/)/, "");
      return [/^[\w@%+=:,./-]+$/.test(found) ? found : `'${found.replaceAll("'", "'\\''")}'`, ""];
    }
    const hint = unnamed ? `Put the folder's address in place of ${shown}.` : `If you run it from another folder, give the way to ${shown}.`;
    return [shown, hint];
  }

  function aligned(part) {
    if (typeof part === "string") return [part, " "];
    const [said, heard] = part;
    return [said && make("del", "", said), heard && make("ins", "", heard), " "];
  }

  function passage(name, text, className) {
    const paragraph = make("p", className, `${name}: ${text}`);
    if (text.length <= FOLDED_LETTERS && text.split("\n").length <= FOLDED_LINES) return [paragraph];
    const fold = () => {
      const folded = paragraph.classList.toggle("folded");
      toggle.textContent = folded ? "Show all" : "Show less";
      toggle.setAttribute("aria-expanded", !folded);
    };
    const toggle = button("", fold);
    fold();
    return [paragraph, toggle];
  }

  function exhibit([kind, caption, places]) {
    const sources = places.map((place) => examples.media.contents[place]);
    const onclick = ({ target }) => target.classList.toggle("whole");
    const image = (src) => Object.assign(make("img"), { src, alt: "What the model saw", onclick });
    const player = ([src, poster]) =>
      Object.assign(make(kind), { preload: "none", src, controls: true, ariaLabel: caption }, poster && { poster });
    const elements = kind === "images" ? sources.map(image) : [player(sources)];
    return make("figure", "", ...elements, make("figcaption", "note", caption));
  }

  function given(key) {
    const { media } = examples;
    if (!media || !key) return [];
    const parts = media.parts[key];
    if (!parts) return [make("p", "note left-out", `No sound or picture: ${media.left_out[key] ?? "the page had no more room"}.`)];
    const [texts, others] = [true, false].map((wanted) => parts.filter(([kind]) => (kind === "text") === wanted));
    return [
      others.length && make("div", "given", ...others.map(exhibit)),
      ...texts.flatMap(([, caption, [place]]) => passage(caption, media.contents[place], "note")),
    ];
  }

  function cell([position, score], [title, unit]) {
    const found = examples.cells[position];
    const facts = [
      ...["face", "clip", "sample"].map((name) => found[`${name}_id`] && `${name} ${found[`${name}_id`]}`),
      found.key && `key ${found.key}`,
      found.status !== "ok" && found.status,
      "errors" in found && `${counted(found.errors, "error")} in ${counted(found.words, "word")}`,
      "score" in found && found.score !== score && `score: ${found.score}`,
    ];
    const verdicts = (found.verdicts ?? []).filter(([name]) => name !== title).map((both) => both.join(": "));
    const texts = { Reference: found.reference, Answer: found.answer, Failure: found.error, Judge: found.judge_reply };
    if (found.prediction !== found.answer && !found.aligned) texts["Read as"] = found.prediction;
    const element = make(
      "div",
      "cell",
      make("p", "note", score !== null && make("span", "score", `${title}: ${score}${unit}`), score !== null && " · ",
        facts.filter(Boolean).join(" · ")),
      verdicts.length && make("p", "note verdicts", verdicts.join(" · ")),
      ...given(found.key),
      found.aligned && make("p", "aligned", ...found.aligned.flatMap(aligned)),
      ...Object.entries(texts)
        .filter(([, text]) => text !== undefined)
        .flatMap(([name, text]) => passage(name, text, found.aligned || name === "Judge" ? "note" : "")),
    );
    element.dataset.position = position;
    return element;
  }

  function command(text) {
    const code = make("code", "", ...text.split(/(?<= )(--?[a-z]+)/).map((part, n) => (n % 2 ? make("span", "", part) : part)));
    const copy = button("Copy", async () => {
      getSelection().selectAllChildren(code);
      const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
      copy.textContent = copied ? "Copied" : "Selected";
    });
    return make("div", "command", code, copy);
  }

  function tally(cells, counting, imperfect, title) {
    const sentences = [`${counted(cells, "cell")}.`];
    if (counting < cells) sentences.push(`The ${title} rests on ${counting.toLocaleString("en")} of them.`);
    if (imperfect !== null && counting) {
      sentences.push(`By ${title}, ${imperfect.toLocaleString("en")} ${imperfect === 1 ? "falls" : "fall"} short of the best score.`);
    }
    return sentences.join(" ");
  }

  function side([rowAt, groupAt, metricAt, status, cells, counting, imperfect, varied, worst, others], byRow) {
    const [row, ofRow] = examples.rows[rowAt];
    const [compare, group, ofGroup] = examples.groups[groupAt];
    const metric = examples.metrics[metricAt];
    const end = metric[3]; // "lowest", of a score that has no good end
    const [path, hint] = folder();
    const listed = worst.length + others.length;
    const options = [
      ofRow, ofGroup, status && ` --where status=${status}`, metric[2],
      listed && ` -n ${worst.length}`, varied && " --varied", others.length && ` --random ${others.length}`,
    ];
    const does = listed ? "This prints the cells below." : `The page had no room for them. This prints the ${end}.`;
    const rest = listed < counting && `For all of them, give -n ${counting}${varied ? " and leave out --varied" : ""}.`;
    const name = [byRow && row, group ?? (!byRow && "Everyone"), status].filter(Boolean).join(", ");
    const heading = make("h3", "", name);
    if (compare && !byRow) heading.dataset.compare = compare;
    return make(
      "div",
      "side",
      heading,
      (!byRow || compare) && make("p", "note", byRow ? `${compare}: ${group}` : row),
      make("p", "note tally", tally(cells, counting, imperfect, metric[0])),
      counting && command(`avgrid show ${path}${options.filter(Boolean).join("")}`),
      counting && make("p", "note", [does, rest, hint].filter(Boolean).join(" ")),
      worst.length && make("div", "worst",
        make("h4", "", worst.length === counting ? `All of them, the ${end} first` : `The ${end}`),
        metric[1] && !status && end === "worst" && make("p", "note", `Those that weigh most on the ${metric[0]} come first.`),
        ...worst.map((each) => cell(each, metric))),
      others.length && make("div", "random",
        make("h4", "", worst.length ? "A random few of the rest" : "A random few"),
        ...others.map((each) => cell(each, metric))),
    );
  }

  let opener = null;

  function open(mark) {
    const anchors = [...new Set(mark.dataset.show.split(" "))].filter(Boolean);
    if (!anchors.length) return;
    const found = anchors.map((anchor) => examples.numbers[anchor]).filter(Boolean);
    const numbers = [...new Map(found.map((number) => [String(number.slice(0, 4)), number])).values()];
    const byRow = new Set(numbers.map(([row]) => row)).size > 1;
    const sides = numbers.map((number) => side(number, byRow));
    const jumps = sides.map((each) => button(each.firstChild.textContent, () => each.scrollIntoView()));
    dialog.querySelector(".jumps").replaceChildren(...(sides.length > 1 ? jumps : []));
    dialog.querySelector(".paired").hidden = !byRow;
    if (found.length < anchors.length) {
      sides.push(make("p", "note", `The page had no room for ${found.length ? "the other" : "these"} answers. `,
        make("code", "", `avgrid show ${folder()[0]} --where NAME=VALUE`), " prints those of any group."));
    }
    dialog.querySelector(".sides").replaceChildren(...sides);
    dialog.querySelector(".key").hidden = !dialog.querySelector(".aligned");
    opener = mark;
    dialog.showModal();
    const body = dialog.querySelector(".body");
    body.scrollTop = 0;
    body.focus({ focusVisible: false }); // so that the arrow keys scroll it
  }

  dialog.addEventListener("close", () => {
    if (dialog.open) return; // it was opened again before this event came
    dialog.querySelectorAll("audio, video").forEach((player) => player.pause());
    opener?.focus({ preventScroll: true });
  });
  dialog.addEventListener("play", ({ target }) => {
    dialog.querySelectorAll("audio, video").forEach((player) => player !== target && player.pause());
  }, true);

  // Only a click that starts and ends outside closes it: not one on its edge, nor a selection dragged out.
  function isOutside({ target, clientX, clientY }) {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    return target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom);
  }
  let beganOutside = false;
  dialog.addEventListener("pointerdown", (event) => (beganOutside = isOutside(event)));
  dialog.addEventListener("click", (event) => beganOutside && isOutside(event) && dialog.close());

  document.addEventListener("click", ({ target }) => {
    const mark = target.closest?.("[data-show]");
    if (mark) open(mark);
  });
  document.addEventListener("keydown", (event) => {
    const mark = event.target.closest?.("[data-show]");
    if (!mark || mark.localName === "button" || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    open(mark);
  });
})();
