// Sorts and filters the tables, and moves between their numbers by keyboard. Without it, every row shows.
(() => {
  const LEAST_TO_SORT = 5;
  const FIRST_ROWS = 15; // of a long table, until all are asked for; its significant rows always show
  const BLANK = "–";
  const NUMBER = /(?<![\p{L}\d.])([<>≤≥]?)\s*([-−+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d+)?)/gu;
  const collator = new Intl.Collator("en", { numeric: true });
  const counted = (count) => count.toLocaleString("en");

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  // "1.2 to 3.4" goes by its low end and then its high one, and "<.001" comes just before ".001".
  // A label goes by numbers only if it starts with one, as "-5 dB" and "<30" do.
  function sortKey(cell) {
    const text = cell.textContent.trim();
    const found = [...text.matchAll(NUMBER)];
    const numbers = cell.matches(".words") && found[0]?.index !== 0 ? [] : found;
    const parts = numbers.flatMap(([, bound, digits]) => [
      Number(digits.replace("−", "-").replaceAll(",", "")),
      { "<": -1, ">": 1 }[bound] ?? 0,
    ]);
    // Text in a column of numbers stays beneath them in either order, and blanks beneath that.
    const rank = text === "" || text === BLANK ? 2 : Number(!parts.length && !cell.matches(".words"));
    return { text, parts, rank };
  }

  // The levels of a sweep, such as "hall_snr_db_-5" and "hall_rt60_s_0.25", go by their values.
  function compareLabels(...both) {
    const [one, other] = both.map((text) => text.replaceAll("−", "-").split(/((?:(?<![\p{L}\d])-)?\d+(?:\.\d+)?)/u));
    const orders = one.slice(0, other.length).map((part, at) => (at % 2 ? part - other[at] : collator.compare(part, other[at])));
    return orders.find(Boolean) ?? collator.compare(...both);
  }

  function compare(one, other) {
    if (!one.parts.length !== !other.parts.length) return one.parts.length ? -1 : 1;
    const shared = one.parts.slice(0, other.parts.length);
    return shared.map((part, at) => part - other.parts[at]).find(Boolean) ?? compareLabels(one.text, other.text);
  }

  function sorted(rows, column, sign) {
    const keyed = rows.map((row) => [sortKey(row.cells[column]), row]);
    keyed.sort(([one], [other]) => one.rank - other.rank || sign * compare(one, other));
    return keyed.map(([, row]) => row);
  }

  // A word must start a word of the row, so that "male" does not find "female". Scripts without case may
  // have no spaces either, so there it may stand anywhere.
  const plain = (text) => text.normalize("NFD").replace(/[\u0300-\u036f]/g, "").replaceAll("−", "-").toLowerCase();
  function matcher(query) {
    const patterns = plain(query).split(/\s+/).filter(Boolean).map((word) => {
      const start = /^[\p{Ll}\d]/u.test(word) ? "(?<![\\p{Ll}\\d])" : "";
      return new RegExp(start + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "u");
    });
    return (labels) => patterns.every((pattern) => pattern.test(labels));
  }

  function setUp(box) {
    const table = box.querySelector("table");
    const body = table.tBodies[0];
    const rows = [...body.rows];
    const heads = [...table.tHead.rows[0].cells];
    const isSignificant = (row) => row.matches(".significant");
    const labelsOf = (row) => plain([...row.querySelectorAll(".words")].map((cell) => cell.textContent).join(" "));
    const search = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: `Filter ${table.ariaLabel}` });
    const onlySignificant = make("input", { type: "checkbox" });
    const count = make("span", { className: "count", role: "status" });
    const tools = make("div", { className: "tools" }, search);
    const more = make("button", { className: "more" });
    const isLong = box.matches(".long");
    let showAll = !isLong;

    function show() {
      const query = search.value.trim();
      const matches = matcher(query);
      const fits = (row) => (!query || matches(labelsOf(row))) && (!onlySignificant.checked || isSignificant(row));
      const wanted = [...body.rows].filter((row) => !row.classList.toggle("unwanted", !fits(row)));
      const later = wanted.filter((row, at) => at >= FIRST_ROWS && !isSignificant(row));
      rows.forEach((row) => row.classList.remove("later"));
      if (!showAll) later.forEach((row) => row.classList.add("later"));

      const terms = [query && `match “${query}”`, onlySignificant.checked && "are significant"].filter(Boolean);
      const held = `${counted(rows.length)} rows${rows.length < box.dataset.rows ? " on this page" : ""}`;
      count.textContent = terms.length ? `${counted(wanted.length)} of ${held} ${terms.join(" and ")}` : held;
      tools.classList.toggle("filtered", terms.length > 0);
      more.hidden = !later.length;
      more.ariaExpanded = showAll;
      const which = rows.some(isSignificant) ? ", none of them significant" : "";
      more.textContent = showAll ? "Show fewer rows" : `Show ${counted(later.length)} more${which}`;
      makeTabStop(body.querySelector("tr:not(.unwanted, .later) button"));
    }

    function sortBy(head) {
      const order = { ascending: "descending", descending: null }[head.ariaSort];
      heads.forEach((each) => (each.ariaSort = null));
      head.ariaSort = order === undefined ? "ascending" : order;
      body.append(...(head.ariaSort ? sorted(rows, head.cellIndex, head.ariaSort === "ascending" ? 1 : -1) : rows));
      show();
    }

    // Tab stops at one number of a table, however many it has, and the arrow keys reach the others.
    const links = [...body.querySelectorAll("button")];
    function makeTabStop(link) {
      links.forEach((each) => (each.tabIndex = each === link ? 0 : -1));
    }

    function move(event) {
      const visible = links.filter((link) => link.closest("tr").matches(":not(.unwanted, .later)"));
      visible.sort((one, other) => one.closest("tr").rowIndex - other.closest("tr").rowIndex);
      const column = event.target.closest("td").cellIndex;
      const vertical = !["ArrowLeft", "ArrowRight"].includes(event.key);
      const line = visible.filter((link) => !vertical || link.closest("td").cellIndex === column);
      const at = line.indexOf(event.target);
      const places = { ArrowUp: at - 1, ArrowLeft: at - 1, ArrowDown: at + 1, ArrowRight: at + 1, Home: 0, End: line.length - 1 };
      const next = line[places[event.key]];
      if (!next || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      makeTabStop(next);
      next.focus();
    }

    if (rows.length >= LEAST_TO_SORT) {
      for (const head of heads) {
        head.append(make("button", { title: "Sort by this column", onclick: () => sortBy(head) }, ...head.childNodes));
      }
    }
    if (isLong) {
      if (rows.some(isSignificant)) tools.append(make("label", {}, onlySignificant, "Significant only"));
      tools.append(count);
      table.before(tools);
      table.after(more);
      tools.oninput = show;
      more.onclick = () => {
        showAll = !showAll;
        show();
        if (!showAll) more.scrollIntoView({ block: "center" });
      };
    }
    body.onkeydown = move;
    show();
  }

  document.querySelectorAll(".table").forEach(setUp);
  document.body.append(make("p", { className: "keys" }, "Arrow keys move between numbers. Enter opens one."));
})();
